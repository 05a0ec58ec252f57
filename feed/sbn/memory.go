package sbn

import (
	"math/bits"
	"sync"
)

// Bodies of up to maxPooled bytes are used again. A node's heap is small, so at
// a high rate it would otherwise be collected after every few products.
const (
	maxPooledBits = 20
	maxPooled     = 1 << maxPooledBits
)

// bodies has a pool for each power of two.
var bodies [maxPooledBits + 1]sync.Pool

// newBody returns an empty body with room for at least size bytes, which is not 0.
func newBody(size int) []byte {
	if size > maxPooled {
		return make([]byte, 0, size)
	}
	class := bits.Len(uint(size - 1))
	if body, ok := bodies[class].Get().(*[]byte); ok {
		return (*body)[:0]
	}
	return make([]byte, 0, 1<<class)
}

// Release offers the body of an assembled product, which nobody uses any
// more, for another. Calling it is optional.
func Release(body []byte) {
	if size := cap(body); size > 0 && size <= maxPooled {
		bodies[bits.Len(uint(size))-1].Put(&body)
	}
}
