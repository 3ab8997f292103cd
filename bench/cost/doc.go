// Package cost measures what a call costs in time and memory over a stub base,
// beside go-retryablehttp over x/time/rate. It holds only benchmarks.
package cost
