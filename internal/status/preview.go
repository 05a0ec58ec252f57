package status

import (
	"bytes"
	"encoding/hex"
	"strings"
	"unicode"

	"example.com/nbspd/feed"
)

const (
	maxPreviewText   = 256_000
	maxPreviewBinary = 2048
	// A product that inflates to more than this is shown as it is stored.
	maxInflated = 16 << 20
)

// A preview is a product as a person can read it.
type preview struct {
	entry
	Text      string `json:"text"`
	Binary    bool   `json:"binary"` // Text is a hexadecimal dump
	Truncated bool   `json:"truncated"`
}

func previewOf(p *feed.Product) preview {
	body := p.Body
	if inflated, err := feed.Inflate(body, maxInflated); err == nil {
		body = inflated
	}
	body = feed.Bare(body)

	if start := body[:min(len(body), maxPreviewBinary)]; isBinary(start) {
		return preview{entryOf(p), hex.Dump(start), true, len(start) < len(body)}
	}
	start := body[:min(len(body), maxPreviewText)]
	text := strings.Map(func(r rune) rune {
		if isControl(r) || r == '\r' {
			return -1
		}
		return r
	}, string(start))
	return preview{entryOf(p), text, false, len(start) < len(body)}
}

func isControl(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }

// isBinary tolerates a few odd bytes, since real bulletins have them.
func isBinary(start []byte) bool {
	odd := count(bytes.Runes(start), func(r rune) bool { return isControl(r) || r == unicode.ReplacementChar })
	return odd > 4+len(start)/20
}
