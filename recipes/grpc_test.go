package recipes

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestGRPCStatusIsNotRead(t *testing.T) {
	t.Parallel()
	const resourceExhausted = "8"
	server := serve(t, reply(http.StatusOK, "", "Content-Type", "application/grpc-web", "Grpc-Status", resourceExhausted))
	client := &http.Client{Transport: new(polite.Transport)}
	resp, err := client.Post(server.url+"/shop.Orders/Create", "application/grpc-web", strings.NewReader("\x00\x00\x00\x00\x00"))
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, resourceExhausted, resp.Header.Get("Grpc-Status"))
	assert.Equal(t, 1, server.count())
}
