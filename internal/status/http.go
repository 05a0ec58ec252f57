package status

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"example.com/nbspd/internal/report"
	"example.com/nbspd/internal/wait"
)

//go:embed page
var page embed.FS

const (
	listenRetry = 10 * time.Second
	// maxConnections keeps browsers and scrapers from using up the feed's descriptors.
	maxConnections = 128
	// The page loads only its own files, and may not turn a string into markup.
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

// listen opens the page's port, or notes why it cannot and returns nil.
func (m *Monitor) listen() net.Listener {
	listener, err := net.Listen("tcp", m.settings.Listen)
	if err != nil {
		m.pageFailed(err)
		return nil
	}
	m.log.Info("serving the status page", "url", "http://"+listener.Addr().String()+"/")
	m.mu.Lock()
	defer m.mu.Unlock()
	m.address, m.pageErr = listener.Addr().String(), nil
	return listener
}

func (m *Monitor) pageFailed(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pageErr == nil {
		m.log.Warn("cannot serve the status page; free its port or change httpd_listen", "error", err)
	}
	m.address, m.pageErr = "", err
}

// keepServing serves the page until ctx ends, waiting for its port while that is busy.
func (m *Monitor) keepServing(ctx context.Context) {
	for listener := m.listener; ; listener = m.listen() {
		if listener != nil {
			if err := m.serve(ctx, listener); ctx.Err() == nil {
				m.pageFailed(err)
			}
		}
		if !wait.For(ctx, listenRetry) {
			return
		}
	}
}

func (m *Monitor) serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:        m.handler(),
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   5 * time.Minute, // enough to download the largest product
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       m.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		BaseContext:    func(net.Listener) context.Context { return ctx },
	}
	// The spool is closed after Run returns, so no request may outlive this.
	defer func() {
		server.Close()
		m.catalog.drain()
	}()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	return server.Serve(netutil.LimitListener(listener, maxConnections))
}

func (m *Monitor) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", servePage)
	mux.HandleFunc("GET /{file}", servePage)
	mux.Handle("GET /metrics", metricsHandler(m.Report))
	mux.HandleFunc("GET /healthz", m.serveHealth)
	mux.HandleFunc("GET /api/status", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, m.Report()) })
	mux.HandleFunc("GET /api/history", m.serveHistory)
	mux.HandleFunc("GET /api/products", m.catalog.serveList)
	mux.HandleFunc("GET /api/products/{seq}", m.catalog.servePreview)
	mux.HandleFunc("GET /api/products/{seq}/body", m.catalog.serveBody)
	return m.guard(mux)
}

// guard keeps other web sites from reading the node through its operator's browser.
func (m *Monitor) guard(next http.Handler) http.Handler {
	hostname, _ := os.Hostname() // without it, the page has one name fewer
	listenHost, _, _ := net.SplitHostPort(m.settings.Listen)
	names := append([]string{"localhost", hostname, listenHost}, m.settings.Hosts...)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")

		switch {
		case !isOurs(r.Host, names):
			http.Error(w, "This node does not answer to that host name. Use its IP address, or add the name to httpd_hosts.", http.StatusForbidden)
		case isForeign(r):
			http.Error(w, "Another site may link to this page, but not read it. Open the address directly.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isOurs defeats DNS rebinding, in which a site points a name of its own at
// this host. An IP address cannot be rebound.
func isOurs(hostPort string, names []string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	if _, err := netip.ParseAddr(host); err == nil || host == "" {
		return true
	}
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.EqualFold(strings.TrimSuffix(name, "."), strings.TrimSuffix(host, "."))
	})
}

// isForeign reports whether a browser asks on behalf of another site, other
// than to follow a link.
func isForeign(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
}

func servePage(w http.ResponseWriter, r *http.Request) {
	http.ServeFileFS(w, r, page, "page/"+cmp.Or(r.PathValue("file"), "index.html"))
}

func (m *Monitor) serveHealth(w http.ResponseWriter, _ *http.Request) {
	health := m.Report().Health
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if health.Level == report.Critical {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	fmt.Fprintf(w, "%s: %s\n", health.Level, health.Summary)
	for _, p := range health.Problems {
		fmt.Fprintf(w, "%s: %s. %s\n", p.Level, report.Printable(p.What), p.Remedy)
	}
}

func (m *Monitor) serveHistory(w http.ResponseWriter, _ *http.Request) {
	m.mu.Lock()
	past := m.history
	m.mu.Unlock()
	writeJSON(w, past.points())
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // fails only when the reader has gone
}
