package compare

import (
	"fmt"
	"html"
	"strings"

	api "github.com/polite/polite/politetest"
)

// The chart has no background, and mid-tones that read on white and on black.
const (
	inkColor      = "#768390"
	admittedColor = "#3987e5"
	refusedColor  = "#e5603b"
)

// The layout, in pixels.
const (
	chartWidth, chartHeight = 840, 330
	plotWidth, plotHeight   = 365, 180
	plotLeft, plotStride    = 36, 420
	plotTop, plotBottom     = 100, plotTop + plotHeight
)

// A panel is one contender's run.
type panel struct {
	name string
	outcome
}

// chart draws two runs of s side by side, on the same scales.
func chart(s scenario, panels [2]panel) string {
	var seconds, peak int
	for _, p := range panels {
		seconds = max(seconds, len(p.timeline))
		for _, c := range p.timeline {
			peak = max(peak, c.Admitted+c.Refused)
		}
	}
	peak = (peak + 19) / 20 * 20

	var c canvas
	title := fmt.Sprintf("%d calls to an API whose limit the client is not told (%s)", s.calls, s.name)
	c.printf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" role="img" font-family="system-ui, sans-serif" font-size="13" fill="%[3]s">`,
		chartWidth, chartHeight, inkColor)
	c.printf(`<title>%s</title>`, html.EscapeString(title))
	c.text(plotLeft, 22, `font-size="15"`, title)
	for i, p := range panels {
		c.printf(`<g transform="translate(%d)">`, plotLeft+i*plotStride)
		c.plot(p, seconds, peak)
		c.printf(`</g>`)
	}
	c.text(plotLeft, chartHeight-8, "", "Requests each second:")
	c.key(plotLeft+165, admittedColor, "admitted")
	c.key(plotLeft+265, refusedColor, "refused (429)")
	c.printf(`</svg>`)
	return c.String()
}

type canvas struct{ strings.Builder }

func (c *canvas) printf(format string, args ...any) {
	c.WriteString(fmt.Sprintf(format, args...) + "\n")
}

func (c *canvas) text(x, y float64, attributes, text string) {
	c.printf(`<text x="%.0f" y="%.0f" %s>%s</text>`, x, y, attributes, html.EscapeString(text))
}

func (c *canvas) key(x float64, color, label string) {
	c.printf(`<rect x="%.0f" y="%d" width="12" height="12" fill="%s"/>`, x, chartHeight-19, color)
	c.text(x+18, chartHeight-8, "", label)
}

func (c *canvas) plot(p panel, seconds, peak int) {
	x := func(second int) float64 { return float64(second*plotWidth) / float64(seconds) }
	y := func(count int) float64 { return plotBottom - float64(count*plotHeight)/float64(peak) }

	c.text(0, plotTop-38, `font-size="17" font-weight="bold"`, p.name)
	c.text(0, plotTop-17, `font-size="14"`, fmt.Sprintf("%d refusals, %d failed calls, done in %.0f s", p.total().Refused, p.failed, p.took.Seconds()))
	for count := 0; count <= peak; count += 20 * (1 + peak/140) {
		c.printf(`<path d="M0 %.1fH%d" stroke="%s" stroke-opacity=".3"/>`, y(count), plotWidth, inkColor)
		c.text(-7, y(count)+4, `text-anchor="end"`, fmt.Sprint(count))
	}
	for second := 0; second <= seconds; second += 30 * (1 + seconds/200) {
		c.text(x(second), plotBottom+18, `text-anchor="middle"`, fmt.Sprintf("%d s", second))
	}

	area := func(color string, height func(api.Counts) int) {
		steps := ""
		for second, counts := range p.timeline {
			steps += fmt.Sprintf("V%.1fH%.1f", y(height(counts)), x(second+1))
		}
		c.printf(`<path d="M0 %[1]d%[2]sV%[1]dZ" fill="%[3]s"/>`, plotBottom, steps, color)
	}
	// Admitted is painted over the total, which leaves the refusals on top.
	area(refusedColor, func(n api.Counts) int { return n.Admitted + n.Refused })
	area(admittedColor, func(n api.Counts) int { return n.Admitted })
}
