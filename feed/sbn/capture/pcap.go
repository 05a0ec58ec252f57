package capture

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/ip4defrag"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"example.com/nbspd/feed/sbn"
)

const (
	pcapngMagic = 0x0A0D0D0A
	// maxPacket bounds the memory that a damaged file can ask for.
	maxPacket = 1 << 18
	// fragmentLife is shorter than it takes a full broadcast to use an IP id again.
	fragmentLife = 5 * time.Second
)

// pcapMagics are for microseconds and nanoseconds, in either byte order.
var pcapMagics = []uint32{0xA1B2C3D4, 0xD4C3B2A1, 0xA1B23C4D, 0x4D3CB2A1, pcapngMagic}

func isPcap(head []byte) bool {
	return len(head) >= 4 && slices.Contains(pcapMagics, binary.BigEndian.Uint32(head))
}

type packetReader interface {
	gopacket.PacketDataSource
	LinkType() layers.LinkType
}

func newPacketReader(r *bufio.Reader) (packetReader, error) {
	if magic, err := r.Peek(4); err == nil && binary.BigEndian.Uint32(magic) == pcapngMagic {
		return pcapgo.NewNgReader(r, pcapgo.DefaultNgReaderOptions)
	}
	packets, err := pcapgo.NewReader(r)
	if err == nil {
		packets.SetSnaplen(maxPacket)
	}
	return packets, err
}

// pcapFrames yields the UDP payloads that are frames. A full frame is larger
// than an Ethernet packet, so IP fragments are put together first.
func pcapFrames(r *bufio.Reader) iter.Seq2[Datagram, error] {
	return func(yield func(Datagram, error) bool) {
		packets, err := newPacketReader(r)
		if err != nil {
			yield(Datagram{}, fmt.Errorf("reading the pcap header: %w", err))
			return
		}
		fragments := ip4defrag.NewIPv4Defragmenter()
		for n := 1; ; n++ {
			data, info, err := packets.ReadPacketData()
			if errors.Is(err, io.EOF) {
				return
			}
			if err == nil && info.CaptureLength < info.Length {
				err = errors.New("only its start was recorded; capture again with tcpdump -s 0")
			}
			if err != nil {
				yield(Datagram{}, fmt.Errorf("packet %d: %w", n, err))
				return
			}
			packet := gopacket.NewPacket(data, packets.LinkType(), gopacket.DecodeOptions{Lazy: true, NoCopy: true})
			ip, ok := packet.Layer(layers.LayerTypeIPv4).(*layers.IPv4)
			if !ok || ip.Protocol != layers.IPProtocolUDP {
				continue
			}
			fragments.DiscardOlderThan(info.Timestamp.Add(-fragmentLife))
			// What a host would discard leaves a gap, as it would have on the day.
			if ip, err = fragments.DefragIPv4WithTimestamp(ip, info.Timestamp); err != nil || ip == nil {
				continue
			}
			var udp layers.UDP
			if udp.DecodeFromBytes(ip.Payload, gopacket.NilDecodeFeedback) != nil || sbn.FrameSize(udp.Payload) == 0 {
				continue
			}
			if !yield(Datagram{Data: udp.Payload, Port: int(udp.DstPort)}, nil) {
				return
			}
		}
	}
}
