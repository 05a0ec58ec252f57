package client

import (
	"encoding/binary"
	"math/rand/v2"

	"example.com/nbspd/feed"
)

// NewID returns an identity that no other product has. A product that is
// given one is stored even if the node has its bytes already.
func NewID() (id feed.ID) {
	binary.BigEndian.PutUint64(id[:], rand.Uint64())
	binary.BigEndian.PutUint64(id[8:], rand.Uint64())
	return id
}

// Keyed returns a sample that sets the value of key. Each call makes a new
// sample, whatever its body; publishing one sample twice stores it once.
func Keyed(key string, body []byte) feed.Product {
	p := feed.New(body, key)
	p.Key = key
	return Forced(p)
}

// Forced returns p as a new product that no earlier copy keeps out.
func Forced(p feed.Product) feed.Product {
	p.ID = NewID()
	p.Renumber(binary.BigEndian.Uint32(p.ID[:]))
	return p
}

// Partial returns a sample that changes the value of key, by the updater for tag.
func Partial(key, tag string, change []byte) feed.Product {
	return feed.Product{Key: key, Name: key, Event: feed.PartialUpdate, Tag: tag, ID: NewID(), Size: len(change), Body: change}
}

// Removal returns a sample that withdraws key.
func Removal(key string) feed.Product {
	return feed.Product{Key: key, Name: key, Event: feed.Remove, ID: NewID()}
}

// Following returns a [Partial] or a [Removal] with the heading and channel of
// the value that it applies to, so that a rule which passed the one passes the other.
func Following(value, sample feed.Product) feed.Product {
	sample.Heading, sample.SBN = value.Heading, value.SBN
	return sample
}
