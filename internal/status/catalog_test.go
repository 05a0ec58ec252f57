package status

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/spool"
)

func bulletin(seq int) []byte {
	station := []string{"KOUN", "KBOX", "KMIA"}[seq%3]
	return fmt.Appendf(nil, "FXUS61 %s 011200\r\r\nAFD%s\r\r\nNumber %d.\r\r\n", station, station[1:], seq)
}

// browse returns a monitor of a spool in memory that was given count bulletins.
func browse(t testing.TB, size int64, count int) *Monitor {
	settings := conf.Default(conf.Nbspd).Spool
	settings.Type, settings.MemorySize = conf.SpoolMemory, size
	s, err := spool.Open(spool.Options{Dir: t.TempDir(), Settings: settings, Origin: "dish", Log: hclog.NewNullLogger()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	background(t, s.Run)
	var batch []feed.Product
	for seq := 1; seq <= count; seq++ {
		if batch = append(batch, feed.New(bulletin(seq), "")); len(batch) == 500 || seq == count {
			if _, err := s.Append(t.Context(), spool.Never, batch); err != nil {
				t.Fatal(err)
			}
			batch = nil
		}
	}
	return New(hclog.NewNullLogger(), conf.HTTP{}, s, wellNode)
}

func getJSON[T any](t testing.TB, m *Monitor, path string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(get(t, m, path, http.StatusOK)), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// searchAll follows a search to the oldest product.
func searchAll(t *testing.T, m *Monitor, search string, limit int) (seqs []uint64, requests int) {
	path := fmt.Sprintf("/api/products?q=%s&limit=%d", url.QueryEscape(search), limit)
	for before := ""; ; {
		list := getJSON[listing](t, m, path+before)
		if requests++; len(list.Products) > limit || list.Searched > maxSearched {
			t.Fatalf("one request listed %d products of %d", len(list.Products), list.Searched)
		}
		for _, p := range list.Products {
			seqs = append(seqs, p.Seq)
		}
		if list.Before == 0 {
			return seqs, requests
		}
		before = fmt.Sprint("&before=", list.Before)
	}
}

func TestSearchFindsEachMatchOnce(t *testing.T) {
	const count = 20_000
	m := browse(t, 1e6, count)
	oldest := m.catalog.spool.Oldest().Seq
	if oldest == 0 {
		t.Fatal("the spool did not wrap")
	}
	for search, every := range map[string]uint64{"": 1, " DISH ": 1, "koun  afd": 3, "awips=^afdoun size<1kB": 3, "koun kbox": 2 * count} {
		var want []uint64
		for seq := uint64(count); seq > oldest; seq-- {
			if seq%every == 0 {
				want = append(want, seq)
			}
		}
		if got, _ := searchAll(t, m, search, 97); !slices.Equal(got, want) {
			t.Errorf("%q found %d products, want %d, newest first", search, len(got), len(want))
		}
	}
	get(t, m, "/api/products/1", http.StatusNotFound)

	news := getJSON[listing](t, m, fmt.Sprint("/api/products?q=koun&after=", count-6))
	if len(news.Products) != 2 || news.Searched != 6 || news.Newest != count || news.Before != 0 {
		t.Errorf("among the last six products: %+v", news)
	}
}

func TestSearchOfALongSpoolComesInParts(t *testing.T) {
	m := browse(t, 256e6, maxSearched+10)
	if got, requests := searchAll(t, m, `body="Number 2\."`, 10); !slices.Equal(got, []uint64{2}) || requests < 2 {
		t.Errorf("found %v in %d requests", got, requests)
	}
}

func TestOneProduct(t *testing.T) {
	m := browse(t, 8e6, 3)
	if got := getJSON[preview](t, m, "/api/products/2"); got.Text != "FXUS61 KMIA 011200\nAFDMIA\nNumber 2.\n" || got.Origin != "dish" {
		t.Errorf("got %+v", got)
	}
	w := request(m, http.MethodGet, "http://localhost/api/products/3/body", nil)
	if !bytes.Equal(w.Body.Bytes(), bulletin(3)) || !strings.HasPrefix(w.Header().Get("Content-Disposition"), "attachment; filename=koun_") {
		t.Errorf("got %q with %v", w.Body, w.Header())
	}
	get(t, m, "/api/products/4/body", http.StatusNotFound)
	for _, bad := range []string{"/0", "/x/body", "?limit=1001", "?before=-1", "?q=colour%3Dred", "?q=" + strings.Repeat("a+", 17)} {
		get(t, m, "/api/products"+bad, http.StatusBadRequest)
	}
	if got := get(t, browse(t, 8e6, 0), "/api/products", http.StatusOK); !strings.Contains(got, `"products":[]`) {
		t.Errorf("an empty spool lists %s", got)
	}
}

func TestPreviewOfRealProducts(t *testing.T) {
	for folder, binary := range map[string]bool{"text": false, "metar": false, "grib": true, "nexrad3-bzip2": true} {
		files, _ := filepath.Glob(filepath.Join(need.Data(t, "products"), folder+"*", "*"))
		if len(files) == 0 {
			t.Fatalf("no %s products", folder)
		}
		for _, file := range files {
			body, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			if got := previewOf(new(feed.New(body, ""))); got.Binary != binary {
				t.Errorf("%s: binary is %v", file, got.Binary)
			}
		}
	}
}

func FuzzSearch(f *testing.F) {
	for _, seed := range []string{"", "kbox AFD", "awips=^tor size>1kB", "<", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, search string) {
		match, err := parseSearch(search)
		if err != nil {
			return
		}
		if found := match(&feed.Product{Key: search}); !found && !strings.ContainsAny(search, "=<>") {
			t.Errorf("%q does not find itself", search)
		}
	})
}

func BenchmarkProductList(b *testing.B) {
	m := browse(b, 1e9, 2_000_000)
	for name, path := range map[string]string{"newest": "/api/products", "no match": "/api/products?q=nothing", "body": "/api/products/1000000"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				get(b, m, path, http.StatusOK)
			}
		})
	}
}
