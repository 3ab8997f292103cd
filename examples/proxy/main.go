// Proxy lets curl, Python scripts and other programs on this machine share one
// API's quota. It sends every request that it gets to one upstream, through
// polite:
//
//	go run ./examples/proxy -upstream https://api.example.com -settings examples/proxy/polite.yaml
//	curl -H "Authorization: Bearer $TOKEN" http://127.0.0.1:8080/v1/items
//
// A call that polite does not send gets a 429 with Retry-After, and is safe to
// repeat. One that gets no answer is a 502, and may have been executed.
// SIGHUP reloads the settings.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/politeconfig"
)

type options struct {
	upstream, settings, listen string
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("proxy: ")
	var o options
	flag.StringVar(&o.upstream, "upstream", "", "the API's `URL`, such as https://api.example.com")
	flag.StringVar(&o.settings, "settings", "", "a YAML or JSON `file` of settings (default: learn everything)")
	flag.StringVar(&o.listen, "listen", "127.0.0.1:8080", "the loopback `address` to listen on")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatal("no arguments are taken; give the API as -upstream URL")
	}

	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	log.Fatal(run(context.Background(), o, reloads, logger))
}

// run serves until ctx ends or the listener fails.
func run(ctx context.Context, o options, reloads <-chan os.Signal, logger *slog.Logger) error {
	upstream, err := parseUpstream(o.upstream)
	if err != nil {
		return err
	}
	transport := new(polite.Transport)
	if err := load(transport, o.settings, logger); err != nil {
		return err
	}
	listener, err := listenOnLoopback(o.listen)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: newProxy(upstream, transport, logger), ReadHeaderTimeout: 10 * time.Second}
	defer func() { _ = server.Close() }()
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	logger.Info("listening", "url", "http://"+listener.Addr().String(), "upstream", upstream.Host)

	for {
		select {
		case <-reloads:
			if err := load(transport, o.settings, logger); err != nil {
				logger.Error("settings are unchanged", "error", err)
			} else {
				logger.Info("settings reloaded")
			}
		case err := <-stopped:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// parseUpstream quotes nothing in its errors, since a URL may hold a secret.
func parseUpstream(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("-upstream must be a URL that starts with http:// or https://")
	case u.User != nil || u.RawQuery != "":
		// Any program or web page on the machine could spend a credential kept here.
		return nil, errors.New("-upstream must have no password or query; each caller sends its own credential")
	}
	return u, nil
}

// load gives transport the settings in the file at path, if there is one.
func load(transport *polite.Transport, path string, logger *slog.Logger) error {
	var cfg polite.Config
	if path != "" {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if cfg, err = politeconfig.Parse(text); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	cfg.Logger = logger
	return transport.Update(cfg)
}

// listenOnLoopback refuses any other address, since the proxy has neither TLS
// nor a login.
func listenOnLoopback(address string) (net.Listener, error) {
	addr, err := net.ResolveTCPAddr("tcp", strings.TrimSpace(address))
	if err != nil || !addr.IP.IsLoopback() {
		return nil, errors.New("-listen must be a loopback address with a port, such as 127.0.0.1:8080")
	}
	return net.ListenTCP("tcp", addr)
}
