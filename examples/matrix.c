/* Multiplies two matrices in two ways, so that a profile has something to show. Usage: matrix [ROUNDS] */
#include <stdio.h>
#include <stdlib.h>

enum { N = 512 };
static float a[N][N], b[N][N], product[N][N];

__attribute__((noinline)) static void multiply_by_columns(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            for (int k = 0; k < N; k++)
                product[i][j] += a[i][k] * b[k][j];
}

__attribute__((noinline)) static void multiply_by_rows(void) {
    for (int i = 0; i < N; i++)
        for (int k = 0; k < N; k++)
            for (int j = 0; j < N; j++)
                product[i][j] += a[i][k] * b[k][j];
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 8;
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            a[i][j] = b[j][i] = (float)(i + j) / N;
    for (int round = 0; round < rounds; round++) {
        multiply_by_columns();
        multiply_by_rows();
    }
    printf("checksum %g\n", product[N / 2][N / 2]);
    return 0;
}
