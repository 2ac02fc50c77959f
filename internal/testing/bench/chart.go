package main

import (
	"fmt"
	"html"
	"math"
)

// bar is one load's speeds against net/http.
type bar struct {
	name            string
	steady, ceiling float64
}

func chart(bars []bar) []byte {
	const left, top, rowHeight, width, ink, pale = 210.0, 56, 24, 500.0, "#1f6feb", "#8c959f"
	widest := 1.0
	for _, b := range bars {
		if widest = max(widest, b.steady); b.ceiling > widest {
			widest = b.ceiling
		}
	}
	unit, bottom := width/math.Ceil(widest), top+rowHeight*len(bars)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="770" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="22" font-size="14" font-weight="bold">Requests per second, as a multiple of net/http's</text>
<text x="12" y="41" fill="%s">■ steady, every layer on</text><text x="190" y="41" fill="%s">▬ fasthttp, which is no RoundTripper</text>
`, bottom+28, ink, pale)
	for step := 1.0; step <= math.Ceil(widest); step++ {
		svg = fmt.Appendf(svg, `<path d="M%.0f %dV%d" stroke="#d0d7de"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%.0[5]fx</text>`+"\n",
			left+step*unit, top, bottom, bottom+16, step)
	}
	for i, b := range bars {
		y := top + rowHeight*i
		svg = fmt.Appendf(svg, `<text x="%.0f" y="%d" text-anchor="end">%s</text><rect x="%.0f" y="%d" width="%.1f" height="14" fill="%s"/><text x="%.1f" y="%[2]d">%.2[9]fx</text>`+"\n",
			left-8, y+13, html.EscapeString(b.name), left, y+2, b.steady*unit, ink, left+b.steady*unit+5, b.steady)
		if !math.IsNaN(b.ceiling) {
			svg = fmt.Appendf(svg, `<rect x="%.0f" y="%d" width="%.1f" height="3" fill="%s"/>`+"\n", left, y+17, b.ceiling*unit, pale)
		}
	}
	return append(svg, "</svg>\n"...)
}
