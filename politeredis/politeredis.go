// Package politeredis keeps the quotas of a [polite.Transport] in Redis, so that
// any number of processes behave as one polite client.
//
// Configured rates hold across the fleet, and a pause or a reported quota that
// one process hears of binds them all. Each decision is one Lua script on Redis's
// clock. While Redis fails, each process goes on at its share of the rate; see
// [polite.Config] for the settings, and docs/fleets.md in the repository for the
// guarantees. FORMAT.md has the format of the keys.
//
// A Redis user that an ACL restricts needs these rules, with its own prefix:
//
//	always:                   ~polite:* +eval +evalsha +time +mget +set
//	a database other than 0:  +select
//	Cluster:                  +cluster|shards +cluster|slots +command +asking
//
// The first request on a new go-redis connection takes five round trips, and TLS
// adds to that, which [polite.Config.StoreTimeout] must cover.
//
// # Faults
//
//   - If Redis stalls and runs a request over 0.4 s late, the request changes nothing.
//     If its process still waits, it is sent again with its times corrected. A clock
//     that is off by as much costs one round trip too, and then Redis's is known.
//   - If one Cluster node hangs, its hosts go on at their share within three timeouts,
//     and the others are not held up. During resharding, a host may count as down
//     while its own slot is moving.
//   - If the script cache is flushed, the script is sent again.
//   - If keys are lost, by eviction, a restart or a failover, or come back from an old
//     snapshot, rates start with no burst. Windows are rebuilt from what the processes
//     know to be spent; one that has not called again is taken to have spent as much
//     as the first that did.
//   - An abandoned command keeps a connection until the client's ReadTimeout, but holds
//     up no call. One that go-redis sends twice can waste a few turns, but never gives
//     anything back twice.
package politeredis

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/polite/polite"
)

// The script, in the order in which its parts depend on each other.
var (
	//go:embed lua/rates.lua
	ratesLua string
	//go:embed lua/record.lua
	recordLua string
	//go:embed lua/learned.lua
	learnedLua string
	//go:embed lua/lease.lua
	leaseLua string
)

// A request may run firstTolerance late, which is well within the second and a half
// by which two reports of one window may differ. It doubles with each further
// attempt, so that a Redis that is always slower is still of use.
const firstTolerance = 400 * time.Millisecond

// Config is the settings of a [Store]. The zero Config is ready to use.
type Config struct {
	// Prefix begins every key, followed by a colon. Processes share quotas if
	// they use the same Redis and the same Prefix, so give fleets that call one
	// host with different accounts different ones. It must not contain a brace,
	// which would move keys in a Cluster. Empty means "polite".
	Prefix string
}

// A Store is a [polite.Store] on Redis. It is safe for concurrent use, may serve
// several Transports, and has nothing to close.
type Store struct {
	prefix string
	sender *sender
	serial atomic.Int64
	now    func() time.Time
	lead   atomic.Int64 // the nanoseconds by which Redis's clock was last seen to be ahead
}

var _ polite.Store = (*Store)(nil)

// New returns a Store on client, which may be for a single server, Sentinel or
// Cluster, and stays the caller's to close. New does not contact Redis, so a
// process can start while that is down.
func New(client redis.UniversalClient, cfg Config) (*Store, error) {
	if client == nil {
		return nil, errors.New("politeredis: nil client")
	}
	if strings.ContainsAny(cfg.Prefix, "{}") {
		return nil, fmt.Errorf("politeredis: Prefix: %q contains a brace, which would move keys in a Cluster", cfg.Prefix)
	}
	return &Store{
		prefix: cmp.Or(strings.TrimSuffix(strings.TrimSpace(cfg.Prefix), ":"), "polite"),
		sender: newSender(client, ratesLua+recordLua+learnedLua+leaseLua),
		now:    time.Now,
	}, nil
}

// Lease implements [polite.Store] with one script. Calls made at once for one
// host share a few pipelines, however many there are.
func (s *Store) Lease(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	lease, err := s.lease(ctx, req)
	if err != nil {
		return polite.Lease{}, fmt.Errorf("politeredis: %w", err)
	}
	return lease, nil
}

func (s *Store) lease(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	if len(req.Quotas) == 0 {
		return polite.Lease{}, errors.New("a request names no quota")
	}
	// A request that the script finds untimely was stalled, or had Redis's clock
	// wrong. Either is mended by sending it again.
	asked, serial := s.now(), s.serial.Add(1)
	for now, tolerance := asked, firstTolerance; ; now, tolerance = s.now(), 2*tolerance {
		sent := time.Duration(now.UnixNano() + s.lead.Load())
		r, err := s.attempt(ctx, req, serial, timing{sent, tolerance, now.Sub(asked)})
		if err != nil {
			return polite.Lease{}, err
		}
		s.lead.Store(time.UnixMicro(r.Now).UnixNano() - s.now().UnixNano())
		if !r.Untimely {
			return r.lease()
		}
	}
}

func (s *Store) attempt(ctx context.Context, req polite.LeaseRequest, serial int64, t timing) (reply, error) {
	r, err := newRequest(req, serial, t)
	if err != nil {
		return reply{}, err
	}
	arg, err := json.Marshal(r)
	if err != nil {
		return reply{}, err
	}
	text, err := s.sender.run(ctx, hashTag(req.Quotas[0].Quota), s.keys(req.Quotas), arg)
	if err != nil {
		return reply{}, err
	}
	return parseReply(text)
}
