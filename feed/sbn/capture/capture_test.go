package capture_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"example.com/nbspd/feed"
	"example.com/nbspd/feed/sbn"
	"example.com/nbspd/feed/sbn/capture"
	"example.com/nbspd/internal/need"
)

type result struct {
	products []sbn.Product
	losses   []sbn.Loss
}

func (r *result) Product(p sbn.Product) { r.products = append(r.products, p) }
func (r *result) Lost(loss sbn.Loss)    { r.losses = append(r.losses, loss) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readData(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(need.Data(t, name))
	must(t, err)
	return data
}

func assemble(t *testing.T, recording []byte) *result {
	t.Helper()
	frames, ok := capture.Open(bufio.NewReader(bytes.NewReader(recording)))
	if !ok {
		t.Fatal("not recognised as a capture")
	}
	r := new(result)
	a := sbn.NewAssembler(0, sbn.MaxProductSize, r)
	for frame, err := range frames {
		must(t, err)
		must(t, a.Add(frame.Data, time.Now()))
	}
	if a.Flush(); a.FramesLost() != 0 {
		t.Errorf("%d frames were lost", a.FramesLost())
	}
	return r
}

func TestTheRecordedBroadcastGivesNbspsSpool(t *testing.T) {
	want := string(readData(t, "nbsp/spool-default.sha256"))
	for _, name := range []string{"2004.datagrams", "2004.raw"} {
		r := assemble(t, readData(t, "broadcast/"+name))
		var got strings.Builder
		for _, p := range r.products {
			fmt.Fprintf(&got, "%x %d %s\n", sha256.Sum256(p.Body), p.Size, p.Path())
		}
		if got.String() != want || len(r.losses) != 1 {
			t.Errorf("%s gives losses %v and\n%s", name, r.losses, &got)
		}
	}
}

func TestOtherRecordings(t *testing.T) {
	for name, count := range map[string]int{"2015.pcap": 1, "nbspmcast.datagrams": 7} {
		r := assemble(t, readData(t, "broadcast/"+name))
		if len(r.products) != count || len(r.losses) != 0 {
			t.Errorf("%s gives %d products and losses %v", name, len(r.products), r.losses)
		}
		for _, p := range r.products {
			if p.Heading.IsZero() {
				t.Errorf("%s: product %d has no heading", name, p.SBN.Number)
			}
		}
	}
}

// fragmentedPcap records a product as an Ethernet would carry it.
func fragmentedPcap(t testing.TB, body []byte) []byte {
	const fragmentSize = 1480
	var out bytes.Buffer
	w := pcapgo.NewWriter(&out)
	must(t, w.WriteFileHeader(65535, layers.LinkTypeRaw))
	serialize := func(all ...gopacket.SerializableLayer) []byte {
		buf := gopacket.NewSerializeBuffer()
		must(t, gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true}, all...))
		return buf.Bytes()
	}
	ip := layers.IPv4{Version: 4, Protocol: layers.IPProtocolUDP, SrcIP: net.IP{10, 0, 0, 1}, DstIP: net.IP{224, 0, 1, 1}}
	for frame := range new(sbn.Encoder).Frames(body, feed.SBN{}, 0) {
		udp := serialize(&layers.UDP{DstPort: 1201}, gopacket.Payload(frame))
		ip.Id++
		for i, fragment := range slices.Collect(slices.Chunk(udp, fragmentSize)) {
			ip.FragOffset, ip.Flags = uint16(i*fragmentSize/8), 0
			if (i+1)*fragmentSize < len(udp) {
				ip.Flags = layers.IPv4MoreFragments
			}
			packet := serialize(&ip, gopacket.Payload(fragment))
			must(t, w.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(1e9, 0), Length: len(packet), CaptureLength: len(packet)}, packet))
		}
	}
	return out.Bytes()
}

func TestPcapWithIPFragments(t *testing.T) {
	// The last datagram ends in a fragment of a single byte.
	body := bytes.Repeat([]byte("x"), 2*sbn.BlockSize+1480+1-8-32)
	if r := assemble(t, fragmentedPcap(t, body)); len(r.products) != 1 || !bytes.Equal(r.products[0].Body, body) {
		t.Errorf("got %d products and losses %v", len(r.products), r.losses)
	}
}

func TestAProductIsNotACapture(t *testing.T) {
	for _, body := range []string{"", "\xff", "SAUS70 KWBC 011200\r\r\n", strings.Repeat("\xff", 500), strings.Repeat("\x00", 500)} {
		r := bufio.NewReader(strings.NewReader(body))
		if _, ok := capture.Open(r); ok || r.Buffered() != len(body) {
			t.Errorf("%q was taken for a capture, or was read", body)
		}
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(fragmentedPcap(f, []byte("text")))
	for frame := range new(sbn.Encoder).Frames([]byte("text"), feed.SBN{}, 0) {
		f.Add(append([]byte("Link open\n"), frame...))
		f.Add(append([]byte{0, byte(len(frame))}, frame...))
	}
	f.Fuzz(func(t *testing.T, recording []byte) {
		frames, ok := capture.Open(bufio.NewReader(bytes.NewReader(recording)))
		if !ok {
			return
		}
		total := 0
		for frame, err := range frames {
			if err != nil {
				break
			}
			total += len(frame.Data)
		}
		if total > len(recording) {
			t.Errorf("%d bytes of frames from %d", total, len(recording))
		}
	})
}
