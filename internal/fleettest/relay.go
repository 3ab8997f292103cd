package fleettest

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Away returns an address at which the server is a round trip further away.
// Nothing limits how much is on its way at once.
func (r *Redis) Away(roundTrip time.Duration) string {
	return relay(r.t, r.Addr, roundTrip/2)
}

func relay(t testing.TB, addr string, delay time.Duration) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, listener.Close()) })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
			if err != nil {
				_ = client.Close() // which tells the client
				continue
			}
			go copyLate(server, client, delay)
			go copyLate(client, server, delay)
		}
	}()
	return listener.Addr().String()
}

func copyLate(to, from net.Conn, delay time.Duration) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1024)
	defer close(chunks)
	go func() {
		defer func() { _ = to.Close() }()
		for c := range chunks {
			time.Sleep(time.Until(c.due))
			_, _ = to.Write(c.data) // the copy the other way notices a broken connection
		}
	}()
	for {
		data := make([]byte, 16<<10)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		chunks <- chunk{data[:n], time.Now().Add(delay)}
	}
}
