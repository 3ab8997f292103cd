// Package politeredis keeps the quotas of a [polite.Transport] in Redis, so that
// any number of processes behave as one polite client.
//
// Configured rates hold across the fleet, and a pause or a reported quota that
// one process hears of binds them all. Each decision is one Lua script on Redis's
// clock. While Redis fails, each process goes on at its share of the rate; see
// [polite.Config] for the settings, and docs/fleets.md in the repository for the
// guarantees, the key format and measurements.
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
	//go:embed lua/lease.lua
	leaseLua string
)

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
	client redis.UniversalClient
	prefix string
	script *redis.Script
	serial atomic.Int64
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
		client: client,
		prefix: cmp.Or(strings.TrimSuffix(strings.TrimSpace(cfg.Prefix), ":"), "polite"),
		script: redis.NewScript(ratesLua + recordLua + leaseLua),
	}, nil
}

// Lease implements [polite.Store] with one script. It ends at ctx's deadline only
// if the client has ContextTimeoutEnabled; a Transport does not wait past it
// either way.
func (s *Store) Lease(ctx context.Context, req polite.LeaseRequest) (polite.Lease, error) {
	if len(req.Quotas) == 0 {
		return polite.Lease{}, errors.New("politeredis: a request names no quota")
	}
	keys := make([]string, len(req.Quotas))
	for i, q := range req.Quotas {
		keys[i] = s.key(q.Quota)
	}
	r, err := newRequest(req, s.serial.Add(1))
	if err != nil {
		return polite.Lease{}, fmt.Errorf("politeredis: %w", err)
	}
	arg, err := json.Marshal(r)
	if err != nil {
		return polite.Lease{}, fmt.Errorf("politeredis: %w", err)
	}
	reply, err := s.script.Run(ctx, s.client, keys, arg).Int64Slice()
	if err != nil {
		return polite.Lease{}, fmt.Errorf("politeredis: %w", err)
	}

	const head = 6 // the numbers before the members
	if len(reply) != head+len(keys) {
		return polite.Lease{}, fmt.Errorf("politeredis: a reply of %d numbers, not %d", len(reply), head+len(keys))
	}
	lease := polite.Lease{
		Calls:  int(reply[0]),
		Wait:   time.Duration(reply[1]) * time.Microsecond,
		Gap:    time.Duration(reply[2]),
		Valid:  time.Duration(reply[3]) * time.Microsecond,
		Paused: reply[4] != 0,
		Stamp:  reply[5],
	}
	for _, n := range reply[head:] {
		lease.Members = append(lease.Members, int(n))
	}
	return lease, nil
}
