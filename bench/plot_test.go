//go:build linux

package bench

import (
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
)

// medianOf is 0 unless every round has the figure.
func medianOf(all []figures, wanted figure) float64 {
	var values []float64
	for _, f := range all {
		if values = append(values, f[wanted]); f[wanted] == 0 {
			return 0
		}
	}
	return median(values)
}

// plotLatency draws nothing if no fixed rate was run.
func plotLatency(all []figures, path string) error {
	var lines []any
	for _, system := range []string{daybook, bookKeeper, jetStream} {
		var points plotter.XYs
		for _, share := range shares {
			if p99 := medianOf(all, figure{system, p99At(share)}); p99 > 0 {
				points = append(points, plotter.XY{X: medianOf(all, figure{system, rateAt(share)}), Y: p99})
			}
		}
		if len(points) > 0 {
			lines = append(lines, system, points)
		}
	}
	if len(lines) == 0 {
		return nil
	}
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = "1 KiB appends at a fixed rate, three synced replicas", "MiB/s reached", "p99 in ms, from when each was due"
	p.Y.Scale, p.Y.Tick.Marker, p.X.Min, p.Legend.Top = plot.LogScale{}, plot.LogTicks{Prec: -1}, 0, true
	p.Add(plotter.NewGrid())
	if err := plotutil.AddLinePoints(p, lines...); err != nil {
		return err
	}
	return p.Save(18*vg.Centimeter, 11*vg.Centimeter, path)
}
