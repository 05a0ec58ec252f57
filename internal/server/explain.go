package server

import (
	"context"

	"example.com/nbspd/feed"
	"example.com/nbspd/netfilter"
)

// Explain tells whether a client would be sent a product, and why.
func (c *Config) Explain(ctx context.Context, client netfilter.Client, p *feed.Product) netfilter.Explanation {
	v := &visitor{Client: client, resolved: len(client.Hosts) > 0}
	if err := c.admit(ctx, v); err != nil {
		return netfilter.Explanation{Reason: err.Error()}
	}
	if !c.accept.Accepts(p.Key) {
		return netfilter.Explanation{Reason: "serverqacceptpatt keeps it from every client"}
	}
	return c.rules.Explain(v.Client, p)
}
