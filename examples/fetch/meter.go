package main

import (
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
)

// meter draws a bar with the rate and the time left. The bar covers what this
// run has to fetch, so that bytes from an earlier one do not count as speed.
type meter struct {
	console            io.Writer
	name               string
	bar                *progressbar.ProgressBar
	start, done, total int64
}

func (m *meter) update(done, total int64) {
	if m.bar == nil || done < m.done {
		m.start, m.total = done, total
		label := m.name
		if done > 0 {
			label = fmt.Sprintf("%s, the rest after %.1f MB", m.name, float64(done)/1e6)
		}
		m.bar = progressbar.NewOptions64(m.left(), progressbar.OptionSetWriter(m.console),
			progressbar.OptionSetDescription(label), progressbar.OptionSetWidth(20), progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
	} else if total != m.total {
		m.total = total
		m.bar.ChangeMax64(m.left())
	}
	m.done = done
	_ = m.bar.Set64(done - m.start)
}

// left is -1, for a spinner, where there is no length to draw.
func (m *meter) left() int64 {
	if m.total <= m.start {
		return -1
	}
	return m.total - m.start
}
