package status

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"mime"
	"net/http"
	"strconv"

	"example.com/nbspd/feed"
)

const (
	defaultListed = 50
	maxListed     = 1000
)

// number reads a parameter that may be left out.
func number(name, text string, absent, most uint64) (uint64, error) {
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("%s must be a number from 1 to %d", name, most)
	}
	return n, nil
}

func (c *catalog) serveList(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	match, searchErr := parseSearch(query.Get("q"))
	limit, limitErr := number("limit", query.Get("limit"), defaultListed, maxListed)
	after, afterErr := number("after", query.Get("after"), 0, math.MaxUint64)
	before, beforeErr := number("before", query.Get("before"), math.MaxUint64, math.MaxUint64)
	if err := cmp.Or(searchErr, limitErr, afterErr, beforeErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	list, err := c.search(r.Context(), match, after, before, int(limit))
	if err != nil {
		spoolFailed(w, err)
		return
	}
	writeJSON(w, list)
}

func (c *catalog) servePreview(w http.ResponseWriter, r *http.Request) {
	c.serveProduct(w, r, func(p *feed.Product) { writeJSON(w, previewOf(p)) })
}

// serveBody sends a download, so that no browser takes a product for a page.
func (c *catalog) serveBody(w http.ResponseWriter, r *http.Request) {
	c.serveProduct(w, r, func(p *feed.Product) {
		name := feed.SafeName(cmp.Or(p.Name, p.Key))
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
		w.Header().Set("Content-Length", strconv.Itoa(len(p.Body)))
		_, _ = w.Write(p.Body) // fails only when the reader has gone
	})
}

func (c *catalog) serveProduct(w http.ResponseWriter, r *http.Request, send func(*feed.Product)) {
	seq, err := number("a product's seq", r.PathValue("seq"), 0, math.MaxUint64)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else if err := c.withProduct(r.Context(), seq, send); errors.Is(err, errGone) {
		http.Error(w, err.Error(), http.StatusNotFound)
	} else if err != nil {
		spoolFailed(w, err)
	}
}

func spoolFailed(w http.ResponseWriter, err error) {
	http.Error(w, err.Error()+"; see the node's log, and check its disk", http.StatusInternalServerError)
}
