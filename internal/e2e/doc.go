// Package e2e tests the Transport from outside, through its exported API alone:
// as timelines in virtual time, against a model, and on real sockets.
package e2e
