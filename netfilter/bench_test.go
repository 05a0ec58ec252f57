package netfilter

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"example.com/nbspd/feed"
)

// twentyRules are mostly missed, so that a product goes through nearly all.
const twentyRules = `[all]
clients = *
rule = deny size>5MB
rule = deny station=^(pgum|phfo|tjsj)$
rule = allow wmoid=^sdus[2-5] awips=^n0[bq]
rule = deny wmoid=^ti[rsu]
rule = allow awips=^(afd|hwo)(box|okx|gyx)
rule = allow wmoid=^s[ap]us station=^kb
rule = deny bbb=^rr
rule = allow wmoid=^[yz].q[a-m]98 station=kwb[ce]
rule = allow channel=^[56]$ size<100kB
rule = deny event=remove
rule = allow awips=^taf station=^k[a-c]
rule = allow wmoid=^w[fuw]us
rule = deny awips=^(rr[0-9m]|hml)
rule = allow wmoid=^iu[ps]
rule = allow station=^egrr wmoid!=^h
rule = allow wmoid=^nous4\d awips=pns
rule = allow wmoid=^wwus body=URGENT
rule = allow wmoid=^f[pz]us[0-9]{2}$
rule = allow key=\+bufr$ wmoid=^j
rule = allow awips=^(tor|svr|ffw)
`

// traffic returns products of 1 kB. With stations 0, every key is different.
func traffic(n, stations int) []feed.Product {
	random := rand.New(rand.NewPCG(1, 2))
	kinds := []string{"SDUS5 N0B", "SDUS8 DVL", "SDUS3 NVW", "SAUS7 MTR", "FXUS6 AFD", "SRUS5 RR3", "YTQA9 GRI", "ZVRB8 GRI", "LGID0 GRI", "TIRE0 HDF", "FTUS4 TAF", "WWUS8 SPS", "SXUS7 RER"}
	text := strings.Repeat("SUNNY THIS MORNING...THEN BECOMING PARTLY CLOUDY. HIGHS IN THE UPPER 60S.\n", 13)
	products := make([]feed.Product, n)
	for i := range products {
		s := i
		if stations > 0 {
			s = random.IntN(stations) * 97
		}
		site := string([]byte{byte('A' + s%26), byte('A' + s/26%26), byte('A' + s/676%26)})
		wmoid, awips, _ := strings.Cut(kinds[random.IntN(len(kinds))], " ")
		products[i] = *bulletin(fmt.Sprintf("%s%d K%s 01%04d\n%s%s\n%s", wmoid, s%10, site, i%2400, awips, site, text))
	}
	return products
}

func benchmarkMatcher(b *testing.B, m Matcher, products []feed.Product) {
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if i == len(products) {
			i = 0
		}
		m(&products[i])
	}
}

func BenchmarkRules(b *testing.B) {
	const everyField = "rule = allow id=\"/p(TOR|SVR|FFW)\"\nrule = allow key=afd...$\nrule = allow body=URGENT\n"
	for _, rules := range []struct{ name, file, text string }{
		{"twenty", "netfilter.conf", twentyRules},
		{"twenty+id+key+body", "netfilter.conf", twentyRules + everyField},
		{"rc", "netfilter.rc", siteRC},
	} {
		grant := must(Load(writeFile(b, rules.file, rules.text))).For(at("192.0.2.1"))
		b.Run(rules.name+"/headings", func(b *testing.B) { benchmarkMatcher(b, grant.Matcher, traffic(8192, 150)) })
		b.Run(rules.name+"/distinct", func(b *testing.B) { benchmarkMatcher(b, grant.Matcher, traffic(8192, 0)) })
	}
}

func BenchmarkTerms(b *testing.B) {
	for _, text := range []string{"awips=^afd", "key=afd...$", "id=/p(TOR|SVR)", "body=URGENT", "body=(?i)urgent"} {
		b.Run(text, func(b *testing.B) { benchmarkMatcher(b, must(ParseTerms(text)).Matcher(), traffic(2048, 150)) })
	}
}

// BenchmarkThousandActions gives the cost of one product to all of them.
func BenchmarkThousandActions(b *testing.B) {
	var matchers []Matcher
	for i := range 1000 {
		matchers = append(matchers, must(ParseTerms(fmt.Sprintf("awips=^%c%c%c(...)", 'a'+i%26, 'a'+i/26%26, 'a'+i/676))).Matcher())
	}
	benchmarkMatcher(b, func(p *feed.Product) bool {
		for _, m := range matchers {
			m(p)
		}
		return true
	}, traffic(2048, 150))
}

// BenchmarkFor gives the time and memory that each client costs.
func BenchmarkFor(b *testing.B) {
	rules, client := must(Load(writeFile(b, "netfilter.conf", twentyRules))), at("192.0.2.1")
	b.ReportAllocs()
	for b.Loop() {
		rules.For(client)
	}
}

// BenchmarkCostliestTerms gives what a remote client's terms can cost to compile.
func BenchmarkCostliestTerms(b *testing.B) {
	text := strings.Repeat(`body=[a-z].{14}[0-9][B-\x{1e942}] key=[B-\x{1e942}]a.{14}b `, maxTerms/2)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := ParseTerms(text); err == nil {
			b.Fatal("the terms were accepted")
		}
	}
}
