package status

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"example.com/nbspd/conf"
	"example.com/nbspd/internal/report"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func request(m *Monitor, method, url string, header http.Header) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	if header != nil {
		r.Header = header
	}
	m.handler().ServeHTTP(w, r)
	return w
}

func get(t testing.TB, m *Monitor, path string, code int) string {
	t.Helper()
	w := request(m, http.MethodGet, "http://127.0.0.1:8015"+path, nil)
	if w.Code != code {
		t.Fatalf("GET %s: %d %s, want %d", path, w.Code, w.Body, code)
	}
	return w.Body.String()
}

func TestOtherSitesAreKeptOut(t *testing.T) {
	n := wellNode()
	m := watch(&n)
	m.settings.Hosts = []string{"Status.Example"}
	from := func(site, dest string) http.Header {
		return http.Header{"Sec-Fetch-Site": {site}, "Sec-Fetch-Dest": {dest}}
	}

	for _, test := range []struct {
		method, url string
		header      http.Header
		code        int
	}{
		{"GET", "http://127.0.0.1:8015/", nil, 200},
		{"GET", "http://[::1]:8015/main.js", nil, 200},
		{"GET", "http://LOCALHOST/api/status", from("same-origin", "empty"), 200},
		{"GET", "http://status.example.:8015/metrics", nil, 200},
		{"GET", "http://localhost/", from("cross-site", "document"), 200},
		{"GET", "http://other.example:8015/api/status", from("same-origin", "empty"), 403},
		{"GET", "http://127.0.0.1.other.example/api/status", nil, 403},
		{"GET", "http://localhost/api/products/1/body", from("cross-site", "script"), 403},
		{"GET", "http://localhost/", from("same-site", "iframe"), 403},
		{"POST", "http://localhost/api/status", nil, 405},
		{"GET", "http://localhost/nothing", nil, 404},
	} {
		w := request(m, test.method, test.url, test.header)
		if w.Code != test.code || w.Header().Get("Content-Security-Policy") != contentPolicy {
			t.Errorf("%s %s %v: %d with %v, want %d", test.method, test.url, test.header, w.Code, w.Header(), test.code)
		}
	}
}

func TestHealthzIsRedOnlyWhenCritical(t *testing.T) {
	n := wellNode()
	n.Spool.Shrunk = true
	get(t, watch(&n), "/healthz", http.StatusOK)
	n.Spool.Error = "no space\nok: forged"
	if text := get(t, watch(&n), "/healthz", http.StatusServiceUnavailable); !strings.Contains(text, `no space\nok`) {
		t.Errorf("got %s", text)
	}
}

// background runs a part until the test ends.
func background(t testing.TB, run func(context.Context) error) {
	done := make(chan error)
	go func() { done <- run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func TestBusyPortIsAWarning(t *testing.T) {
	start := func(address string) report.Node {
		m := New(hclog.NewNullLogger(), conf.HTTP{Enabled: true, Listen: address}, nil, wellNode)
		background(t, m.Run)
		return m.Report()
	}
	first := start("127.0.0.1:0")
	if second := start(first.HTTP); second.HTTP != "" || second.Health.Level != report.Warning {
		t.Errorf("on a busy port: address %q, %+v", second.HTTP, second.Health)
	}

	conn, err := net.Dial("tcp", first.HTTP)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "GET /healthz HTTP/1.0\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	if answer, _ := io.ReadAll(conn); !strings.Contains(string(answer), "ok: All is well") {
		t.Errorf("the first monitor answered %s", answer)
	}
}
