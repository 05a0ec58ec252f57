package sink

import (
	"bytes"

	"example.com/nbspd/feed"
)

// A format says in which form an action passes a product on.
type format struct {
	name    string // raw, bare or ldm
	inflate bool
}

func (s *section) format() format {
	return format{s.choice("format", "raw", "bare", "ldm"), s.boolean("inflate")}
}

// apply returns the product's bytes, which may share memory with its body.
func (f format) apply(p *feed.Product, limit int) ([]byte, error) {
	body := p.Body
	if !p.IsWhole() {
		return body, nil
	}
	if f.inflate {
		var err error
		if body, err = feed.Inflate(body, limit); err != nil {
			return nil, refuse(err)
		}
	}
	switch f.name {
	case "bare":
		return feed.Bare(body), nil
	case "ldm":
		return feed.AppendLDM(nil, body, p.SBN.Number), nil
	}
	return body, nil
}

// copyOf is apply for bytes that must outlive the body.
func (f format) copyOf(p *feed.Product, limit int) ([]byte, error) {
	data, err := f.apply(p, limit)
	if f.name != "ldm" || !p.IsWhole() {
		data = bytes.Clone(data)
	}
	return data, err
}
