package feed_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/need"
)

const (
	ccb      = "@\x0c\x00\x01RUKWBC\x02\x00\x00\x00h\x07\x06\x14\x07\x01KDEN"
	bulletin = "FXUS61 KBOX 011200 AAA\r\r\nAFDBOX\r\r\n\r\r\nRain.\r\r\n"
	opening  = "\x01\r\r\n535 \r\r\n"
	trailer  = "\r\r\n\x03"
)

func readData(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(need.Data(t, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestKeysAndLDMIDs(t *testing.T) {
	for _, c := range []struct{ body, key, id string }{
		{bulletin, "kbox_fxus61-afdbox", "FXUS61 KBOX 011200 AAA /pAFDBOX"},
		{"\uFEFF535 \nFXUS61 KBOX 011200\nAFDBOX\n\nRain.", "kbox_fxus61-afdbox", "FXUS61 KBOX 011200 /pAFDBOX"},
		{"fxus61 kbox 011200\r\nafdbox\r\n", "kbox_fxus61-afdbox", "FXUS61 KBOX 011200 /pAFDBOX"},
		{"WWUS30 KWNS 210917\nSAW3  \nx", "kwns_wwus30-saw3", "WWUS30 KWNS 210917 /pSAW3"},
		{"SAEW KAWN 060000 RRM\r\r\nMETAR EDDB", "kawn_saew+metar", "SAEW KAWN 060000 RRM"},
		{"UBUS1 KNKA 191800\r\r\nVTP x", "knka_ubus1+vtp", "UBUS1 KNKA 191800"},
		{"SAUS70 K1BC 011200 RRA \r\r\n123", "k1bc_saus70+rra", "SAUS70 K1BC 011200 RRA"},
		{"SAUS70 KWBC 011200", "kwbc_saus70", "SAUS70 KWBC 011200"},
		{"SAUS70 KWBC 011200\r\r\nAB/../\r\r\n", "kwbc_saus70-ab____", "SAUS70 KWBC 011200"},
		{"TIGN02 KNES 221915\r\r\nx\xda\x0b\xf1", "knes_tign02", "TIGN02 KNES 221915"},
		{"Some text 123456\n", "my file.txt", "my file.txt"},
		{"report from 202501 was late\n", "my file.txt", "my file.txt"},
		{"", "my file.txt", "my file.txt"},
	} {
		if p := feed.New([]byte(c.body), "my file.txt"); p.Key != c.key || p.LDMID() != c.id {
			t.Errorf("%q has key %q and id %q, want %q and %q", c.body, p.Key, p.LDMID(), c.key, c.id)
		}
	}
}

func TestPaths(t *testing.T) {
	p := feed.New([]byte(bulletin), "")
	p.Renumber(1001)
	for want, p := range map[string]feed.Product{
		"kbox/kbox_fxus61-afdbox.011200_1001": p,
		"other/7_my_file_é.nc":                {Name: "my file é.nc", Position: feed.Position{Seq: 7}},
		"other/0_unnamed":                     feed.New(nil, ""),
		"_./_._.._etc":                        {Name: "../../etc", Heading: feed.Heading{WMOID: "X", Station: ".."}},
	} {
		if got := p.Path(); got != want {
			t.Errorf("path is %q, want %q", got, want)
		}
	}
}

func TestBroadcastNamesAreNbsps(t *testing.T) {
	for line := range bytes.Lines(readData(t, "nbsp/names.jsonl")) {
		var c struct{ Hex, Fname string }
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		text, err := hex.DecodeString(c.Hex)
		if err != nil {
			t.Fatal(err)
		}
		if c.Fname == "" { // Nbsp drops it
			if feed.NewBroadcast(text, text, feed.SBN{}).Heading.IsZero() {
				t.Errorf("found no heading in %q", text)
			}
			continue
		}
		body := append([]byte(ccb), text...)
		want := strings.NewReplacer("/", "_", ".", "_").Replace(c.Fname)
		if got := feed.NewBroadcast(body, body, feed.SBN{}).Key; got != want {
			t.Errorf("%q is named %q, want %q", text, got, want)
		}
	}
}

func TestHeadingsOfRealProducts(t *testing.T) {
	_, table, _ := strings.Cut(string(readData(t, "products.tsv")), "\n")
	for line := range strings.Lines(table) {
		row := strings.Split(line, "\t")
		h := feed.New(readData(t, row[0]), "file").Heading
		got := fmt.Sprintf("%s|%s|%s", strings.TrimSpace(h.WMOID+" "+h.Station+" "+h.Time), h.BBB, h.AWIPS)
		if want := fmt.Sprintf("%s|%s|%s", row[5], row[6], strings.Trim(row[7], `" `)); got != want {
			t.Errorf("%s has heading %q, want %q", row[0], got, want)
		}
	}
}

func TestNewAllocatesOnce(t *testing.T) {
	body := []byte(opening + bulletin + trailer)
	if n := testing.AllocsPerRun(100, func() { feed.New(body, "file") }); n > 1 {
		t.Errorf("New allocates %v times", n)
	}
}

func FuzzNew(f *testing.F) {
	for _, seed := range []string{bulletin, ccb + bulletin, opening + bulletin + trailer, "\x01\nSAEW KAWN 060000\n\x03", "@\x00"} {
		f.Add([]byte(seed), "../name")
	}
	f.Fuzz(func(t *testing.T, body []byte, name string) {
		for _, p := range []feed.Product{feed.New(body, name), feed.NewBroadcast(body, body, feed.SBN{})} {
			if p.Key == "" || len(p.Key) > feed.MaxText || len(p.Name) > feed.MaxText {
				t.Errorf("key %q, name %q", p.Key, p.Name)
			}
			if path := p.Path(); !filepath.IsLocal(path) || strings.Count(path, "/") != 1 || strings.Contains(path, "/.") {
				t.Errorf("path %q", path)
			}
		}
		if out, err := feed.Inflate(body, 1<<16); err == nil && len(out) > max(len(body), 1<<16) {
			t.Errorf("inflated to %d bytes", len(out))
		}
	})
}

func BenchmarkNew(b *testing.B) {
	body := []byte(ccb + bulletin + strings.Repeat("x", 930))
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		feed.New(body, "file")
	}
}
