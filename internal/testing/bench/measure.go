package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// contender is one way of making one call. A nil call means that it cannot run this load.
type contender struct {
	name  string
	close func()
	call  func() error
}

// turn is one contender's figures for one stretch of time.
type turn struct{ rate, cpu, allocs float64 } // calls a second; seconds and allocations a call

// result holds each contender's turns, in the order of the rounds.
type result map[string][]turn

// race lets the contenders take turns, starting with another in each round.
func race(l load, contenders []contender) (result, error) {
	out := result{}
	for _, c := range contenders {
		if c.close != nil {
			defer c.close()
		}
	}
	for round := -1; round < *rounds; round++ { // The first round warms up.
		for i := range contenders {
			c := contenders[(i+round+1)%len(contenders)]
			if l.bulk() && c.close != nil {
				// The window that TCP settles on differs between connections, and decides a
				// bulk rate. So each round gets new ones, and an untimed turn to settle them.
				c.close()
				_, _ = take(l.callers, c.call)
			}
			t, err := take(l.callers, c.call)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			if round >= 0 {
				out[c.name] = append(out[c.name], t)
			}
		}
	}
	return out, nil
}

func take(callers int, call func() error) (turn, error) {
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	var calls atomic.Int64
	var group errgroup.Group
	began, cpu := time.Now(), cpuTime()
	var over atomic.Bool
	time.AfterFunc(*turnTime, func() { over.Store(true) })
	for range callers {
		group.Go(func() (err error) {
			for ; err == nil && !over.Load(); calls.Add(1) {
				err = call()
			}
			return err
		})
	}
	err := group.Wait()
	elapsed, cpu, n := time.Since(began), cpuTime()-cpu, float64(calls.Load())
	runtime.ReadMemStats(&after)
	return turn{n / elapsed.Seconds(), cpu.Seconds() / n, float64(after.Mallocs-before.Mallocs) / n}, err
}

func cpuTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func rate(t turn) float64   { return t.rate }
func cpu(t turn) float64    { return t.cpu }
func allocs(t turn) float64 { return t.allocs }

// of returns the median of one figure; it is NaN for a contender that did not run.
func (r result) of(name string, figure func(turn) float64) float64 {
	var values []float64
	for _, t := range r[name] {
		values = append(values, figure(t))
	}
	return median(values)
}

// ratio returns the median of the rounds' ratios, so that drift in the machine cancels out.
func (r result) ratio(name, against string, figure func(turn) float64) float64 {
	var values []float64
	for i := range min(len(r[name]), len(r[against])) {
		values = append(values, figure(r[name][i])/figure(r[against][i]))
	}
	return median(values)
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// useCores pins every thread of this process, and so its children, to the first n cores.
func useCores(n int) error {
	var set unix.CPUSet
	for core := range n {
		set.Set(core)
	}
	runtime.GOMAXPROCS(n)
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		err = cmp.Or(err, unix.SchedSetaffinity(id, &set))
	}
	return err
}
