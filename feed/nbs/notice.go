package nbs

import (
	"fmt"
	"strings"

	"example.com/nbspd/feed"
)

// A Notice tells of a product that lies in a file. It travels as an NBS2
// packet, as a line to a filter, or as a record in the infeed fifo.
type Notice struct {
	SBN   feed.SBN
	FName string
	Path  string
}

// NewNotice returns the notice for a product whose file is at path.
func NewNotice(p *feed.Product, path string) Notice {
	fname := p.Key
	if _, ok := parseFName(fname); !ok {
		fname, _, _ = strings.Cut(Name(p), ".")
	}
	return Notice{SBN: p.SBN, FName: fname, Path: path}
}

// AppendLine adds the line that a filter reads. The four small numbers print
// as signed bytes, as they do from Nbsp on x86.
func (n Notice) AppendLine(dst []byte) []byte {
	return fmt.Appendf(dst, "%d %d %d %d %d %s %s\n", n.SBN.Number,
		int8(n.SBN.Type), int8(n.SBN.Category), int8(n.SBN.Code), int8(n.SBN.Channel), n.FName, n.Path)
}

// MaxRelativePath is the longest path below spooldir that an Nbsp slave takes
// over NBS2. A longer one makes it hang up.
const MaxRelativePath = maxStation + len("/") + maxName

// AppendPacket adds the NBS2 packet. After the numbers come
//
//	 8  19  fname, filled with NULs
//	27      path, filled with NULs to the longest that spooldir can hold
//
// so that all packets of one master have one size. A longer path makes a longer packet.
func (n Notice) AppendPacket(dst []byte, spooldir string) []byte {
	start := len(dst)
	dst = appendStart(dst, n.SBN)
	dst = appendPadded(dst, n.FName[:min(len(n.FName), maxFName)], maxFName+1)
	dst = appendPadded(dst, n.Path, max(len(n.Path), len(spooldir)+len("/")+MaxRelativePath)+1)
	seal(dst[start:], NBS2, 0, 0)
	return dst
}

// ReadNotice returns the next NBS2 packet.
func (r *Reader) ReadNotice() (Notice, error) {
	const pathOffset = numbersSize + maxFName + 1
	payload, err := r.payload(NBS2, pathOffset+1)
	if err != nil {
		return Notice{}, err
	}
	return Notice{
		SBN:   parseNumbers(payload),
		FName: unpad(payload[numbersSize:pathOffset]),
		Path:  unpad(payload[pathOffset:]),
	}, nil
}
