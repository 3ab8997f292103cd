// Package pace decides, from a server's refusals and faults alone, when it will
// take the next call. A [Pacer] has three answers to a call that is turned away.
//
// It holds (pause.go). A row of refusals or faults that is too long for luck closes
// the way for the server's wait, or for a backoff. Then one probe goes at a time,
// and the first that is admitted opens the way again. A lone refusal holds only its
// own call, unless it names a wait and the calls can afford to sit that out.
//
// It slows (search.go). The time from one refusal to the next is a cycle, and what a
// cycle had admitted, over its length, is a pace that the server takes. A short cycle is
// measured together with those before it. The pace is set just under that, rests there,
// and then rises ever faster until the next refusal (curve.go). Now and then a
// retest doubles it, so that a throttle which has been lifted is not obeyed for long.
//
// It caps (ceiling.go). If the calls that were turned away are those that had many
// others in flight beside them, the number in flight is held below that. A row of slow
// faults halves it.
//
// One test tells a limit from refusals that come by chance (chance.go): slowing down
// ends the first, and does nothing for the second. When several cuts in a row have
// bought no clean run, the pace is let go and that share of refusals is put up with.
//
// Nothing here reads the clock, waits or locks.
package pace
