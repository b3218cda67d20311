// Goroutines whose stacks grow, and so move, in the middle of the calls that are timed.
package main

import (
	"runtime"
	"sync"
)

//go:noinline
func descend(depth int) int {
	var room [512]int
	room[depth] = depth
	if depth == 0 {
		runtime.Gosched()
		return 0
	}
	return descend(depth-1) + room[depth/2]
}

func main() {
	var all sync.WaitGroup
	for n := 0; n < 10; n++ {
		all.Add(1)
		go func() { descend(49); all.Done() }()
	}
	all.Wait()
}
