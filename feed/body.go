package feed

import (
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"
)

// LDM wraps a product as SOH lineEnd "nnn " lineEnd, the product, and trailer.
const (
	soh           = '\x01'
	etx           = '\x03'
	lineEnd       = "\r\r\n"
	trailer       = lineEnd + string(etx)
	byteOrderMark = "\uFEFF"
)

// ErrTooLarge is the cause when Inflate or Split meets a product over its limit.
var ErrTooLarge = errors.New("product is too large")

// Identify returns the identity of a body. It is the same for a bulletin with
// a CCB, in LDM's wrapper, or bare.
func Identify(body []byte) ID {
	h, ok := findHeading(body)
	return identify(body, h, ok)
}

func identify(body []byte, h headingLine, headed bool) ID {
	if headed {
		// Where a wrapper has lost its ETX, nothing tells its line end from the product's.
		body = trimAll(trimAll(h.bare(body), trailer), lineEnd)
	}
	return xxh3.Hash128(body).Bytes()
}

func trimAll(body []byte, suffix string) []byte {
	for bytes.HasSuffix(body, []byte(suffix)) {
		body = body[:len(body)-len(suffix)]
	}
	return body
}

// Bare returns the part of body from the heading on, without a CCB or either
// end of a wrapper. A body with no heading is returned whole.
func Bare(body []byte) []byte {
	if h, ok := findHeading(body); ok {
		return h.bare(body)
	}
	return body
}

func (h headingLine) bare(body []byte) []byte {
	body = body[h.start:]
	if !h.wrapped {
		return body
	}
	// A file's line ends may have been changed, and more added after the ETX.
	if inner, ok := bytes.CutSuffix(bytes.TrimRight(body, "\r\n"), []byte{etx}); ok {
		for _, end := range [...]string{lineEnd, "\r\n", "\n"} {
			if bare, ok := bytes.CutSuffix(inner, []byte(end)); ok {
				return bare
			}
		}
	}
	return body
}

// text returns what follows the heading, without a wrapper's trailer.
func (h headingLine) text(body []byte) []byte {
	bare := h.bare(body)
	return bare[min(h.end-h.start, len(bare)):]
}

// AppendLDM appends body to dst in the wrapper that LDM's decoders expect,
// in place of any CCB or wrapper that it had. The wrapper shows the last three
// digits of number.
func AppendLDM(dst, body []byte, number uint32) []byte {
	dst = fmt.Appendf(dst, "%c%s%03d %s", soh, lineEnd, number%1000, lineEnd)
	dst = append(dst, trimAll(Bare(body), trailer)...)
	return append(dst, trailer...)
}

// Inflate expands a product that was broadcast compressed: a clear header,
// then one zlib stream a frame. The streams repeat the header, so as in Nbsp
// the clear one is dropped. Any other body is returned as it is.
func Inflate(body []byte, limit int) ([]byte, error) {
	header, streams := splitCompressed(body)
	if len(streams) == 0 {
		return body, nil
	}
	var (
		in       = bytes.NewReader(streams)
		out      bytes.Buffer
		inflater io.ReadCloser
		err      error
	)
	for rest := streams; isZlib(rest); rest = streams[len(streams)-in.Len():] {
		if inflater == nil {
			inflater, err = zlib.NewReader(in)
		} else {
			err = inflater.(zlib.Resetter).Reset(in, nil)
		}
		if err == nil {
			_, err = out.ReadFrom(io.LimitReader(inflater, int64(limit-out.Len())+1))
		}
		if err != nil {
			return nil, fmt.Errorf("damaged compressed block %d bytes before the end: %w", len(rest), err)
		}
		if out.Len() > limit {
			break
		}
	}
	inflated := append(out.Bytes(), streams[len(streams)-in.Len():]...)
	if _, ok := findHeading(inflated); !ok {
		inflated = append(bytes.Clone(header), inflated...)
	}
	if len(inflated) > limit {
		return nil, fmt.Errorf("%w: over %d bytes when inflated", ErrTooLarge, limit)
	}
	return inflated, nil
}

// splitCompressed finds the zlib streams that follow the heading or the AWIPS
// line, or that make up the whole body.
func splitCompressed(body []byte) (header, streams []byte) {
	streams = body
	if h, ok := findHeading(body); ok {
		bare := h.bare(body)
		streams = h.text(body)
		if awipsID(streams) != nil {
			_, streams, _ = bytes.Cut(streams, []byte{'\n'})
		}
		header = bare[:len(bare)-len(streams)]
	}
	if !isZlib(streams) {
		return nil, nil
	}
	return header, streams
}

// isZlib looks for deflate with a 32 kB window, no dictionary and a valid check.
func isZlib(b []byte) bool {
	return len(b) >= 2 && b[0] == 0x78 && b[1]&0x20 == 0 && (int(b[0])<<8|int(b[1]))%31 == 0
}
