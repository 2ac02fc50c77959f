package layer_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestAnOriginIsWarnedAboutOnceAMinute(t *testing.T) {
	var w layer.Warnings
	start := time.Now()
	allow := func(host string, after time.Duration) bool {
		return w.Allow(origin.Origin{Host: host}, start.Add(after*time.Second))
	}
	Equal(t, "allowed", []bool{allow("a", 0), allow("b", 30), allow("a", 59), allow("a", 60), allow("b", 61), allow("b", 90)},
		[]bool{true, true, false, true, false, true})
}

func TestManyOriginsShareOneAllowance(t *testing.T) {
	var w layer.Warnings
	start := time.Now()
	perMinute := make([]int, 3)
	for i := range 3 * 600 {
		if w.Allow(origin.Origin{Host: strconv.Itoa(i)}, start.Add(time.Duration(i)*time.Second/10)) {
			perMinute[i/600]++
		}
	}
	Equal(t, "warnings in each minute", perMinute, []int{100, 100, 100})
}
