// Package limiters runs polite against real rate limiters, on loopback and on
// the real clock. Its tests need the build tag slow.
package limiters
