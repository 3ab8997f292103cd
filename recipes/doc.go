// Package recipes shows polite under the clients that people already use.
//
// It exports nothing. Each test file begins with a recipe to copy, and then
// runs it with the real client against a server on loopback. It is a module of
// its own so that those clients stay out of polite's go.mod. The recipes are
// explained in docs/recipes.md and docs/testing.md.
package recipes
