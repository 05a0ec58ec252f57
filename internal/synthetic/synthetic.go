// Package synthetic invents broadcast traffic. A seed fixes every byte, so
// whoever knows the seed knows what was sent.
package synthetic

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"example.com/nbspd/feed"
)

// MinSize is the smallest size that leaves a product room to differ from all others.
const MinSize = 100

const (
	lineEnd = "\r\r\n"
	ccbSize = 24
	// perMinute is how many products share a heading's time: 100 a second.
	perMinute = 6000
)

// A kind is a family of products, with its share of the traffic in percent.
// Sizes are log-normal. Together the kinds average about 50 kB a product.
type kind struct {
	share    int
	wmoids   []string
	stations []string // nil: a forecast office
	awips    []string // each is followed by the office's three letters
	magic    string   // what a binary product starts with
	phrases  []string // what a text product is made of
	median   float64
	sigma    float64
	numbers  feed.SBN
}

var (
	offices = strings.Fields("KBOX KOKX KLWX KMFL KTAE KLOT KDMX KOUN KFWD KBOU KSLC KPSR KSEW KLOX PAFC PHFO TJSJ")

	forecast = []string{
		"High pressure builds in from the west tonight.", "Showers likely, mainly after midnight.",
		"A cold front crosses the area on Tuesday.", "Lows in the upper 40s. Light northwest wind.",
		"Patchy fog in the valleys should lift by midmorning.", "Confidence in the timing remains low.",
	}
	warning = []string{
		"THIS IS A TEST MESSAGE. NO ACTION IS NEEDED.", "A severe thunderstorm was moving northeast at 35 mph.",
		"HAZARD...60 mph wind gusts and quarter size hail.", "SOURCE...Radar indicated.",
	}
	observation = []string{
		"KJFK 011151Z 31012KT 10SM FEW050 08/M03 A3012=", "KORD 011151Z 27008KT 6SM BR OVC012 03/01 A2998=",
		"KDEN 011153Z 18005KT 10SM CLR M04/M11 A3021=", "KMIA 011153Z 09014G21KT 10SM SCT025 24/19 A3005=",
	}

	kinds = []kind{
		{share: 20, wmoids: []string{"SAUS70", "SAUS80", "SPUS70"}, stations: []string{"KWBC"}, phrases: observation,
			median: 400, sigma: 0.9, numbers: feed.SBN{Type: 4, Category: 1}},
		{share: 8, wmoids: []string{"FXUS61", "FXUS63", "FXUS65"}, awips: []string{"AFD"}, phrases: forecast,
			median: 5000, sigma: 0.5, numbers: feed.SBN{Type: 4, Category: 1}},
		{share: 1, wmoids: []string{"WFUS53"}, awips: []string{"TOR"}, phrases: warning,
			median: 1400, sigma: 0.2, numbers: feed.SBN{Type: 4, Category: 1}},
		{share: 2, wmoids: []string{"WUUS53"}, awips: []string{"SVR"}, phrases: warning,
			median: 1400, sigma: 0.2, numbers: feed.SBN{Type: 4, Category: 1}},
		{share: 38, wmoids: []string{"SDUS53", "SDUS24", "SDUS81"}, awips: []string{"N0B", "N0G", "N0Q", "DPA"}, magic: "\x00\x99",
			median: 16000, sigma: 1, numbers: feed.SBN{Type: 5, Category: 99}},
		{share: 22, wmoids: []string{"YHBI50", "YTBI85", "YUBI25", "ZEQE98"}, stations: []string{"KWBC", "KWBE", "KWBG"}, magic: "GRIB\x00\x00\x00\x02\x00",
			median: 55000, sigma: 1.2, numbers: feed.SBN{Type: 4, Category: 4, Code: 41}},
		{share: 5, wmoids: []string{"IUSZ41", "JUSA41"}, stations: []string{"KWBC", "KWBG"}, magic: "BUFR\x00\x00\x00\x04\x00",
			median: 4000, sigma: 1, numbers: feed.SBN{Type: 4, Category: 7}},
		{share: 4, wmoids: []string{"TIRE02", "TIRE13", "TIRW09"}, stations: []string{"KNES"}, magic: "\x89HDF\r\n\x1a\n",
			median: 300000, sigma: 0.5, numbers: feed.SBN{Type: 4, Category: 3}},
	}
)

// A Generator makes an endless series of products, no two alike.
type Generator struct {
	seed  uint64
	size  int
	count uint32
	bytes *rand.ChaCha8
	rand  *rand.Rand
}

// New returns the series for a seed. Every product has size bytes, or MinSize
// if that is more; with size 0, each has a size that suits its kind.
func New(seed uint64, size int) *Generator {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	source := rand.NewChaCha8(key)
	return &Generator{seed: seed, size: size, bytes: source, rand: rand.New(source)}
}

// Next returns the next product, as a node that hears it on its first channel
// will store and name it. Products are numbered from 1.
func (g *Generator) Next() feed.Product {
	g.count++
	k := g.pickKind()
	size := g.size
	if size == 0 {
		const spread = 3 // standard deviations
		size = int(k.median * math.Exp(k.sigma*min(g.rand.NormFloat64(), spread)))
	}
	size = max(size, MinSize)

	body := make([]byte, ccbSize, size+MinSize)
	body[0], body[1] = '@', ccbSize/2
	body = g.appendHeading(body, k)
	if k.magic != "" {
		body = fmt.Appendf(body, "%s%x-%d", k.magic, g.seed, g.count)
		_, _ = g.bytes.Read(body[len(body):size]) // never fails
	} else {
		body = fmt.Appendf(body, "TEST %x-%d%s", g.seed, g.count, lineEnd)
		for len(body) < size {
			body = append(append(body, g.pick(k.phrases)...), lineEnd...)
		}
		copy(body[size-len(lineEnd):], lineEnd)
	}
	numbers := k.numbers
	numbers.Number = g.count
	return feed.NewBroadcast(body[:size], body[:size], numbers)
}

func (g *Generator) appendHeading(body []byte, k *kind) []byte {
	station := g.pick(offices)
	if k.stations != nil {
		station = g.pick(k.stations)
	}
	minutes := 12*60 + g.count/perMinute
	body = fmt.Appendf(body, "%s %s %02d%02d%02d%s", g.pick(k.wmoids), station,
		1+minutes/(24*60)%28, minutes/60%24, minutes%60, lineEnd)
	switch {
	case k.awips != nil:
		return append(body, g.pick(k.awips)+station[1:]+lineEnd...)
	case k.magic == "":
		return append(body, "METAR"+lineEnd...)
	}
	return body
}

func (g *Generator) pickKind() *kind {
	i := 0
	for n := g.rand.IntN(100); n >= kinds[i].share; i++ {
		n -= kinds[i].share
	}
	return &kinds[i]
}

func (g *Generator) pick(from []string) string { return from[g.rand.IntN(len(from))] }
