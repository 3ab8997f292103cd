// Package ondisk lets a store in another module tell the core that it is on this
// machine's disk, with no exported name in either.
//
// Released versions of module politefile are built against later versions of this
// package, so its names must stay.
package ondisk

// A Store is one that embeds a [Mark].
type Store interface{ onDisk() }

// A Mark makes the type that embeds it a [Store].
type Mark struct{}

func (Mark) onDisk() {}
