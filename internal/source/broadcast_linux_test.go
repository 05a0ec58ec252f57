package source

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/hashicorp/go-hclog"

	"example.com/nbspd/conf"
)

func TestSysctlRemedies(t *testing.T) {
	for _, c := range []struct {
		channel, distance, all string
		want                   []string
	}{
		{"224.0.1.1:1201", "64", "0", []string{"net.ipv4.ipfrag_max_dist=0", "net.ipv4.conf.eth1/5.rp_filter=2"}},
		{"224.0.1.1:1201", "0", "1", []string{"net.ipv4.conf.eth0.rp_filter=2", "net.ipv4.conf.eth1/5.rp_filter=2"}},
		{"224.0.1.1:1201", "0", "2", nil},
		{"127.0.0.1:1201", "64", "1", nil},
	} {
		var out strings.Builder
		settings := conf.Broadcast{Channels: []netip.AddrPort{netip.MustParseAddrPort(c.channel)}}
		checkSysctls(hclog.New(&hclog.LoggerOptions{Output: &out}), settings, fstest.MapFS{
			"ipfrag_max_dist":       {Data: []byte(c.distance + "\n")},
			"conf/all/rp_filter":    {Data: []byte(c.all + "\n")},
			"conf/eth0/rp_filter":   {Data: []byte("0\n")},
			"conf/eth1.5/rp_filter": {Data: []byte("1\n")},
		})
		if got := regexp.MustCompile(`net\.\S+=\d`).FindAllString(out.String(), -1); !slices.Equal(got, c.want) {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}
