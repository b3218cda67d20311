namespace shapes {
template <typename T> struct Grid {
    T sum(long steps) {
        volatile T total = 0;
        while (steps--)
            total = total + 1;
        return total;
    }
};
} // namespace shapes

int main() { return shapes::Grid<float>().sum(60000000) < 0; }
