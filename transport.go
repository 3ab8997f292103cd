package polite

import (
	"errors"
	"net/http"
	"sync"

	"github.com/polite/polite/internal/dialect"
)

// Transport is an [http.RoundTripper] that paces calls to each host, waits out
// refusals and retries what is safe to retry.
//
// The zero Transport is ready to use, with the defaults of [Config]. It is safe
// for concurrent use, and should be shared: it can only pace the calls that it
// sees. It runs no goroutine while idle and needs no closing.
type Transport struct {
	updating sync.Mutex
	hosts    table
}

var _ http.RoundTripper = (*Transport)(nil)

// New returns a Transport with the given settings. The error for a bad setting
// names its host and field.
func New(cfg Config) (*Transport, error) {
	s, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	t := new(Transport)
	t.hosts.settings.Store(s)
	return t, nil
}

// Wrap returns a copy of client whose calls go through a new [Transport], built
// on the client's own so that its TLS, proxy and authentication settings hold.
// A nil client means http.DefaultClient. It is an error to set cfg.Base, or to
// wrap a client whose transport is a Transport already.
//
// For [Transport.Update] and [Transport.Snapshot], use the copy's
// Transport.(*polite.Transport).
func Wrap(client *http.Client, cfg Config) (*http.Client, error) {
	if cfg.Base != nil {
		return nil, errors.New("polite: Base must not be set for Wrap, which builds on the client's own transport")
	}
	if client == nil {
		client = http.DefaultClient
	}
	cfg.Base = client.Transport
	t, err := New(cfg)
	if err != nil {
		return nil, err
	}
	wrapped := *client
	wrapped.Transport = t
	return &wrapped, nil
}

// RoundTrip sends req when its quota allows, as many times as is useful and
// safe.
//
// A call that was sent ends with its last outcome: the error from the base
// transport, or the response, even a 429. A call that was never sent ends with
// a [*WaitError], [ErrQueueFull], [ErrCostTooHigh], [ErrStoreDown] or the cause
// of its context's cancellation.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return new(call).run(t, req)
}

// run is the way of a call.
func (c *call) run(t *Transport, req *http.Request) (*http.Response, error) {
	defer c.cleanUp()
	if err := c.begin(t, req); err != nil {
		return nil, err
	}
	for {
		if !c.turn.open {
			last := c.turn
			if err := c.awaitTurn(); err != nil {
				return c.giveUp(reasonFor(err), err)
			}
			if err := c.send(); err != nil {
				c.turn.waive()
				c.turn = last // which the response, and so SettleCost, belongs to
				return c.giveUp(reasonBody, err)
			}
		}
		readings := c.readOutcome(make([]dialect.Reading, 0, usualReadings))
		c.tellQuota(readings)
		if !c.wantsRetry() {
			return c.finish()
		}
		if obstacle := c.prepareRetry(); obstacle != "" {
			return c.giveUp(obstacle, nil)
		}
	}
}

// Update replaces all settings, the logger and the hook included, except for
// cfg.Base and cfg.Store, which it ignores. Waiting calls follow the new
// settings, in the same order unless those move them to another quota, and what
// has been spent and learned is kept. After an error nothing has changed.
func (t *Transport) Update(cfg Config) error {
	t.updating.Lock()
	defer t.updating.Unlock()
	old, err := t.current()
	if err != nil {
		return err
	}
	cfg.Base, cfg.Store = old.base, old.fleet.store
	s, err := newSettings(cfg)
	if err != nil {
		return err
	}
	s.version, s.fleet.member = old.version+1, old.fleet.member
	t.hosts.settings.Store(s)
	for h := range t.hosts.all() {
		h.update(s)
	}
	return nil
}

// CloseIdleConnections closes the base transport's idle connections, if it can.
func (t *Transport) CloseIdleConnections() {
	if s, err := t.current(); err == nil {
		(&http.Client{Transport: s.base}).CloseIdleConnections()
	}
}

// current returns the settings, which a zero Transport makes on first use.
func (t *Transport) current() (*settings, error) {
	if s := t.hosts.settings.Load(); s != nil {
		return s, nil
	}
	s, err := newSettings(Config{})
	if err != nil {
		return nil, err
	}
	t.hosts.settings.CompareAndSwap(nil, s)
	return t.hosts.settings.Load(), nil
}
