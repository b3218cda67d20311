// Ordinary C++ whose time goes to inlined templates. Each value of UNIT gives another unit of the same size.
#include <algorithm>
#include <ctime>
#include <map>
#include <regex>
#include <sstream>

#define JOINED(a, b) a##b
#define NAMED(a, b) JOINED(a, b)

extern "C" long NAMED(unit, UNIT)(double seconds) {
    long found = 0;
    for (clock_t end = clock() + seconds * CLOCKS_PER_SEC; clock() < end;) {
        std::regex word("([a-z]+)(\\d+)");
        std::map<std::string, std::vector<int>> numbers;
        for (int i = 0; i < 200; i++) {
            std::ostringstream text;
            text << "layer" << char('a' + i % 7) << i * 7919;
            std::string line = text.str();
            if (std::smatch parts; std::regex_search(line, parts, word)) numbers[parts[1]].push_back(stoi(parts[2]));
        }
        for (auto &[name, each] : numbers) std::sort(each.begin(), each.end(), [](int a, int b) { return a > b; });
        found += numbers.size();
    }
    return found;
}
