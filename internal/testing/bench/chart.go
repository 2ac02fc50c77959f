package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// bar is steady's speed on one load, as a multiple of net/http's. Bars of one group stand together under its name.
type bar struct {
	group, name string
	speed       float64
}

// chart draws the bars as SVG, over a grid whose first line is net/http.
func chart(bars []bar) []byte {
	const left, top, lineHeight, width = 300.0, 40, 20, 420.0
	longest := 1.0
	for _, b := range bars {
		longest = max(longest, math.Ceil(b.speed))
	}
	unit := width / longest

	var rows bytes.Buffer
	y := top
	for i, b := range bars {
		if i == 0 || b.group != bars[i-1].group {
			fmt.Fprintf(&rows, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y+20, html.EscapeString(b.group))
			y += lineHeight + 8
		}
		fmt.Fprintf(&rows, `<text x="%.0f" y="%d" text-anchor="end">%s</text>`, left-8, y+13, html.EscapeString(b.name))
		fmt.Fprintf(&rows, `<rect x="%.0f" y="%d" width="%.1f" height="14" fill="#1f6feb"/>`, left, y+2, b.speed*unit)
		fmt.Fprintf(&rows, `<text x="%.1f" y="%d">%s</text>`+"\n", left+b.speed*unit+5, y+13, times(b.speed))
		y += lineHeight
	}

	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="770" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="24" font-size="14" font-weight="bold">steady's requests per second, every layer on, as a multiple of net/http's</text>
`, y+28)
	for step := 1.0; step <= longest; step++ {
		label, colour := fmt.Sprintf("%.0fx", step), "#d0d7de"
		if step == 1 {
			label, colour = "net/http", "#57606a"
		}
		x := left + step*unit
		svg = fmt.Appendf(svg, `<path d="M%.0f %dV%d" stroke="%s"/><text x="%.0f" y="%d" text-anchor="middle">%s</text>`+"\n", x, top, y, colour, x, y+16, label)
	}
	return append(append(svg, rows.Bytes()...), "</svg>\n"...)
}
