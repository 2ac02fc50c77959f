package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/pprof"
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

// race lets those contenders that can run l, and that -peers picks, take turns.
func (b *bench) race(l load, contenders ...contender) (res result, err error) {
	contenders = slices.DeleteFunc(contenders, func(c contender) bool { return c.call == nil || !b.peers.MatchString(c.name) })
	cores := 1
	if l.bothCores {
		cores = 2
	}
	if l.distant {
		_, err = b.noise(largeFile, largeSize)
	}
	if err := cmp.Or(err, useCores(cores)); err != nil {
		return nil, err
	}
	return profiled(func() (result, error) { return takeTurns(l, contenders) })
}

// profiled runs measure, under the profiler if -cpuprofile asks for it.
func profiled[T any](measure func() (T, error)) (figures T, err error) {
	if *profile != "" {
		out, err := os.Create(*profile)
		if err != nil {
			return figures, err
		}
		defer out.Close()
		if err := pprof.StartCPUProfile(out); err != nil {
			return figures, err
		}
		defer pprof.StopCPUProfile()
	}
	return measure()
}

// slowRounds is the most rounds for a row whose turns last seconds.
const slowRounds = 5

// takeTurns starts each round with another contender.
func takeTurns(l load, contenders []contender) (result, error) {
	for _, c := range contenders {
		if c.close != nil {
			defer c.close()
		}
	}
	first, count, length := -1, *rounds, *turnTime // A round below 0 warms up.
	switch {
	case l.distant:
		first, count, length = 0, min(count, slowRounds), 0
	case l.defaults: // net/http keeps two idle connections, so a short turn would time its dials.
		count, length = min(count, slowRounds), 5*length
	}
	out := result{}
	for round := first; round < count; round++ {
		for i := range contenders {
			c := contenders[(i+round+1)%len(contenders)]
			if l.bulk() && c.close != nil {
				// The window that TCP settles on differs between connections, and decides a
				// bulk rate. So each round gets new ones, and an untimed turn to settle them.
				c.close()
				_, _ = take(l.callers, length/2, c.call)
			}
			t, err := take(l.callers, length, c.call)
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

// take has each caller make calls for length, and at least one.
func take(callers int, length time.Duration, call func() error) (turn, error) {
	runtime.GC()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	var calls atomic.Int64
	var group errgroup.Group
	began, cpu := time.Now(), cpuTime()
	var over atomic.Bool
	time.AfterFunc(length, func() { over.Store(true) })
	for range callers {
		group.Go(func() error {
			for {
				calls.Add(1)
				if err := call(); err != nil || over.Load() {
					return err
				}
			}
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

func rate(t turn) float64            { return t.rate }
func cpuMicroseconds(t turn) float64 { return t.cpu * 1e6 }
func allocs(t turn) float64          { return t.allocs }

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
		if pinErr := unix.SchedSetaffinity(id, &set); !errors.Is(pinErr, unix.ESRCH) { // The thread may have ended.
			err = cmp.Or(err, pinErr)
		}
	}
	return err
}
