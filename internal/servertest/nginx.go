package servertest

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// LimitReq is the setting of nginx's limit_req.
type LimitReq struct {
	PerSecond int
	Burst     int // early requests that are served at once (nodelay); 0: none
	Status    int // of a refusal; 0: 503, as nginx has it

	// Upstream, if not empty, is the URL of a server that gets what is admitted.
	// When that drops a connection, nginx answers 502.
	Upstream string
}

// The reply is a file because "return" would answer before limit_req runs.
// Without a master process there is no worker to outlive a kill, and no change
// of user to lock nginx out of the directory.
const nginxConf = `daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events {}
http {
	access_log off;
	client_body_temp_path tmp;
	proxy_temp_path tmp;
	fastcgi_temp_path tmp;
	uwsgi_temp_path tmp;
	scgi_temp_path tmp;
%s}
`

const nginxLimit = `
	limit_req_zone $server_port zone=all:1m rate=%dr/s;
	limit_req_status %d;
	server {
		listen %s;
		root .;
		location / {
			limit_req zone=all %s;
			%s;
		}
	}
`

// Nginx starts an nginx that answers a GET of any path within limit, and
// returns its URL. It is stopped when the test ends.
func Nginx(t testing.TB, limit LimitReq) string {
	t.Helper()
	addr := FreeAddr(t)
	burst := ""
	if limit.Burst > 0 {
		burst = fmt.Sprintf("burst=%d nodelay", limit.Burst)
	}
	reply := "try_files /reply =500"
	if limit.Upstream != "" {
		reply = "proxy_pass " + limit.Upstream
	}
	startNginx(t, fmt.Sprintf(nginxLimit, limit.PerSecond, cmp.Or(limit.Status, http.StatusServiceUnavailable), addr, burst, reply))
	return "http://" + addr
}

// startNginx starts an nginx with these directives in its http block.
func startNginx(t testing.TB, directives string) {
	t.Helper()
	program, dir := LookPath(t, "nginx"), t.TempDir()
	conf := fmt.Appendf(nil, nginxConf, directives)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), conf, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "reply"), []byte("ok\n"), 0o600))

	cmd := exec.CommandContext(t.Context(), program, "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the error is that t.Context killed it

	// The pid file is written once the port is bound, and asking it costs no quota.
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(dir, "nginx.pid"))
		return err == nil
	}, 10*time.Second, 5*time.Millisecond, "nginx did not start")
}

// FreeAddr returns a loopback address that was free a moment ago, for a server
// that cannot pick a port and report it.
func FreeAddr(t testing.TB) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return l.Addr().String()
}
