package servertest

import (
	"fmt"
	"testing"
)

const nginxZones = `
	limit_req_zone $server_port zone=search:1m rate=%[1]dr/s;
	limit_req_zone $server_port zone=export:1m rate=%[1]dr/s;
	limit_req_zone $http_x_api_key zone=key:1m rate=%[1]dr/s;
	limit_req_status %[2]d;
	server {
		listen %[3]s;
		root .;
		location /search { limit_req zone=search burst=%[4]d nodelay; try_files /reply =500; }
		location /export { limit_req zone=export burst=%[4]d nodelay; try_files /reply =500; }
		location /items { limit_req zone=key burst=%[4]d nodelay; try_files /reply =500; }
	}
`

// NginxZones is [Nginx] with limit kept apart for /search, for /export, and for
// each X-Api-Key on /items. limit must have a Burst and a Status.
func NginxZones(t testing.TB, limit LimitReq) string {
	t.Helper()
	addr := FreeAddr(t)
	startNginx(t, fmt.Sprintf(nginxZones, limit.PerSecond, limit.Status, addr, limit.Burst))
	return "http://" + addr
}
