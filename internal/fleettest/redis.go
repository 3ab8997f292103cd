package fleettest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/servertest"
)

// patience is how long anything may take to come up on a busy machine.
const patience = 30 * time.Second

// A Redis is a redis-server on loopback, which is stopped when the test ends.
// It is driven through redis-cli, since this module must not depend on a client.
type Redis struct {
	Addr string

	t    testing.TB
	port string
	dir  string
	args []string
	cmd  *exec.Cmd
}

// StartRedis starts a server with further lines of configuration.
func StartRedis(t testing.TB, conf ...string) *Redis {
	t.Helper()
	return start(t, nil, append([]string{`save ""`, "repl-diskless-sync-delay 0"}, conf...))
}

func start(t testing.TB, flags, conf []string) *Redis {
	t.Helper()
	r := &Redis{Addr: servertest.FreeAddr(t), t: t, dir: t.TempDir()}
	r.port = portOf(t, r.Addr)
	conf = append([]string{"bind 127.0.0.1", "port " + r.port, "logfile redis.log"}, conf...)
	path := filepath.Join(r.dir, "redis.conf")
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(conf, "\n")+"\n"), 0o600))
	r.args = append([]string{path}, flags...)
	t.Cleanup(r.Kill)
	r.Start()
	return r
}

func portOf(t testing.TB, addr string) string {
	_, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	return port
}

// Start starts a killed server again, at the same address and with what it had saved.
func (r *Redis) Start() {
	r.t.Helper()
	r.cmd = exec.Command(servertest.LookPath(r.t, "redis-server"), r.args...)
	r.cmd.Dir = r.dir
	require.NoError(r.t, r.cmd.Start())
	r.Await("PONG", "PING")
}

// Kill ends the server without warning.
func (r *Redis) Kill() {
	if r.cmd != nil && r.cmd.Process != nil {
		_ = r.cmd.Process.Kill() // it may have ended already
		_ = r.cmd.Wait()         // the error is that it was killed
		r.cmd = nil
	}
}

// Stall returns once the server has stopped reading commands, which it does for d.
// It needs "enable-debug-command local".
func (r *Redis) Stall(d time.Duration) {
	r.t.Helper()
	conn, err := new(net.Dialer).DialContext(r.t.Context(), "tcp", r.Addr)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, "PING\r\n")
	require.NoError(r.t, err)
	_, err = bufio.NewReader(conn).ReadString('\n')
	require.NoError(r.t, err)
	_, err = fmt.Fprintf(conn, "DEBUG SLEEP %f\r\n", d.Seconds())
	require.NoError(r.t, err)
	time.Sleep(50 * time.Millisecond) // it cannot say that it has begun
}

func (r *Redis) cli(args ...string) (string, error) {
	args = append([]string{"-e", "-h", "127.0.0.1", "-p", r.port}, args...)
	out, err := exec.CommandContext(r.t.Context(), servertest.LookPath(r.t, "redis-cli"), args...).CombinedOutput()
	return string(out), err
}

// Do runs a command, which must succeed, and returns its reply as text.
func (r *Redis) Do(command ...string) string {
	r.t.Helper()
	out, err := r.cli(command...)
	require.NoError(r.t, err, "%v: %s", command, out)
	return out
}

// Await repeats a command until its reply contains want.
func (r *Redis) Await(want string, command ...string) {
	r.t.Helper()
	for end := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		out, _ := r.cli(command...) // an error is in out
		if strings.Contains(out, want) {
			return
		}
		if time.Now().After(end) {
			log, _ := os.ReadFile(filepath.Join(r.dir, "redis.log")) // it may not have got that far
			r.t.Fatalf("%v never answered %q, but: %s\n%s", command, want, out, log)
		}
	}
}

// Load is what a server has been asked since it started or its statistics were reset.
type Load struct {
	Scripts  int           // EVAL and EVALSHA: one round trip each
	Commands int           // all in INFO commandstats, which counts those inside scripts too
	InScript time.Duration // spent running the scripts
}

// Load returns the server's load so far.
func (r *Redis) Load() (l Load) {
	r.t.Helper()
	stat := regexp.MustCompile(`cmdstat_(\S+):calls=(\d+),usec=(\d+)`)
	for _, m := range stat.FindAllStringSubmatch(r.Do("INFO", "commandstats"), -1) {
		calls, _ := strconv.Atoi(m[2]) // the pattern admits only digits
		usec, _ := strconv.Atoi(m[3])
		l.Commands += calls
		if m[1] == "eval" || m[1] == "evalsha" {
			l.Scripts += calls
			l.InScript += time.Duration(usec) * time.Microsecond
		}
	}
	return l
}

// Addrs returns the addresses of servers.
func Addrs(servers ...*Redis) (addrs []string) {
	for _, r := range servers {
		addrs = append(addrs, r.Addr)
	}
	return addrs
}

// StartNode starts a server that is ready to join a Cluster.
func StartNode(t testing.TB) *Redis {
	t.Helper()
	return StartRedis(t, "cluster-enabled yes", "cluster-port "+portOf(t, servertest.FreeAddr(t)))
}

// StartCluster starts a Cluster of three masters.
func StartCluster(t testing.TB) []*Redis {
	t.Helper()
	nodes := []*Redis{StartNode(t), StartNode(t), StartNode(t)}
	nodes[0].Do(append([]string{"--cluster-yes", "--cluster", "create"}, Addrs(nodes...)...)...)
	for _, node := range nodes {
		node.Await("cluster_state:ok", "CLUSTER", "INFO")
	}
	return nodes
}

// MasterName is the name under which [StartSentinel]'s master is known.
const MasterName = "main"

// StartSentinel starts a master, its replica, and a sentinel that is ready to
// promote the one a second after the other dies.
func StartSentinel(t testing.TB) (master, replica, sentinel *Redis) {
	t.Helper()
	master = StartRedis(t)
	replica = StartRedis(t, "replicaof 127.0.0.1 "+master.port)
	replica.Await("master_link_status:up", "INFO", "replication")
	sentinel = start(t, []string{"--sentinel"}, []string{
		"sentinel monitor " + MasterName + " 127.0.0.1 " + master.port + " 1",
		"sentinel down-after-milliseconds " + MasterName + " 1000",
		"sentinel failover-timeout " + MasterName + " 3000",
	})
	sentinel.Await("master-link-status\nok", "SENTINEL", "REPLICAS", MasterName)
	return master, replica, sentinel
}
