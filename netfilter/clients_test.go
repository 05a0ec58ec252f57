package netfilter

import (
	"context"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
)

func TestClients(t *testing.T) {
	list := must(ParseClients("192.0.2.7 fe80::/10,::ffff:10.0.0.0/104,  WX?.Example.org. ,name:dish-*"))
	for want, clients := range map[bool][]Client{
		true:  {at("192.0.2.7"), at("::ffff:192.0.2.7"), at("fe80::1%eth0"), at("10.9.9.9"), at("::2", "wx1.example.org"), {Name: "dish-1"}},
		false: {{}, at("192.0.2.70"), at("::2", "wx12.example.org", "wx1xexample.org", "dish-1"), {Name: "wx1.example.org"}},
	} {
		for _, c := range clients {
			if list.Contains(c) != want {
				t.Errorf("%v: want %v", c, want)
			}
		}
	}
	if must(ParseClients("name:*")).Contains(at("::1")) {
		t.Error("name:* contains a client with no certificate")
	}
	for _, bad := range []string{"10.0.0.300", "10.1.", "10.0.0.0/33", "name:", "a.example:2210", ".example.org", "*.*"} {
		_, err := ParseClients(bad)
		wantError(t, bad, err, bad)
	}
}

func FuzzClients(f *testing.F) {
	f.Add("10.1.0.0/16, *.partner.example name:radar-*")
	f.Fuzz(func(t *testing.T, text string) {
		if list, err := ParseClients(text); err == nil && must(ParseClients(list.String())).String() != list.String() {
			t.Fatal("a list does not survive being written and read")
		}
	})
}

// zone is a DNS whose reverse zone claims every one of its names.
type zone map[string]string

func (z zone) LookupAddr(context.Context, string) (names []string, _ error) {
	for name := range z {
		names = append(names, name)
	}
	return names, nil
}

func (z zone) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	return []netip.Addr{netip.MustParseAddr(z[host])}, nil
}

func TestHostCountsOnlyIfItResolvesBack(t *testing.T) {
	dns := zone{"Honest.example.": "::ffff:192.0.2.1", "wx.partner.example.": "192.0.2.2"}
	if got := resolve(t.Context(), dns, netip.MustParseAddr("192.0.2.1")); !slices.Equal(got, []string{"honest.example"}) {
		t.Errorf("got %q", got)
	}
}

func TestAdmission(t *testing.T) {
	allow, deny := must(ParseClients("10.0.0.0/8")), must(ParseClients("10.0.0.66"))
	for want, a := range map[string]Admission{"111": {}, "110": {Allow: allow}, "101": {Deny: deny}, "100": {allow, deny}} {
		for i, addr := range []string{"10.0.0.1", "10.0.0.66", "192.0.2.1"} {
			if a.Admits(at(addr)) != (want[i] == '1') {
				t.Errorf("%v: wrong for %s", a, addr)
			}
		}
	}
}

func TestWrappers(t *testing.T) {
	for _, c := range []struct{ allow, deny, want string }{
		{"", "# ALL: PARANOID\n", ""},
		{"nbspd: 10.", "sshd: ALL", ""},
		{"nbspd: 10.", "\nALL: ALL", "hosts.deny:2"},
		{"", "sshd, NBSPD : .bad.example", "hosts.deny:1"},
		{"", "sshd \\\r\n nbspd: ALL\r\n", "hosts.deny:1"},
		{"", "ALL EXCEPT nbspd: ALL", ""},
		{"", "ALL EXCEPT sshd: ALL", "hosts.deny:1"},
		{"", "nbsp*: [2001:db8::]/32", "hosts.deny:1"},
		{"", "2210: ALL", "hosts.deny:1"},
		{"", "nbspd: ALL: allow", ""},
		{"nbspd: ALL", "ALL: ALL", ""},
		{"nbspd@10.0.0.1: ALL", "ALL: ALL", "hosts.deny:1"},
		{"nbspd: ALL EXCEPT 10.", "ALL: ALL", "hosts.deny:1"},
		{"ALL : ALL : allow\nALL : PARANOID : RFC931 20 : deny", "", ""},
		{"nbspd : [::1] : allow\nnbspd : ALL : severity auth.info : DENY", "", "hosts.allow:2"},
		{"ALL : ALL : twist /bin/echo go away", "", "hosts.allow:1"},
	} {
		allow, deny := writeFile(t, "hosts.allow", c.allow), writeFile(t, "hosts.deny", c.deny)
		if err := (Admission{}).CheckWrappers(allow, deny); c.want != "" {
			wantError(t, c.allow+" / "+c.deny, err, c.want+": this rule restricts")
		} else if err != nil {
			t.Errorf("%q / %q: %v", c.allow, c.deny, err)
		}
		if err := (Admission{Allow: must(ParseClients("*"))}).CheckWrappers(allow, deny); err != nil {
			t.Errorf("with a list: %v", err)
		}
	}
	dir := t.TempDir()
	missing := filepath.Join(dir, "missing")
	if err := (Admission{}).CheckWrappers(missing, missing); err != nil {
		t.Errorf("with no files: %v", err)
	}
	wantError(t, "an unreadable file", Admission{}.CheckWrappers(missing, dir), "it may restrict")
}

func FuzzWrappers(f *testing.F) {
	f.Add("ALL EXCEPT sshd: [::1] \\\n .example : deny")
	f.Fuzz(func(t *testing.T, text string) {
		for _, r := range parseWrappers(text) {
			r.admits(true)
			if sometimes, always := namesDaemon(r.daemons); always && !sometimes {
				t.Fatalf("%q names the daemon always, but never", r.daemons)
			}
		}
	})
}
