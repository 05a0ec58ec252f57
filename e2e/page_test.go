package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"example.com/nbspd/feed/client"
	"example.com/nbspd/internal/need"
	"example.com/nbspd/internal/rig"
)

// A tab is a page in headless Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T, url string) tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(need.Program(t, "chromium")),
		chromedp.WSURLReadTimeout(need.Patience),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(closeBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	page := tab{t, ctx}
	page.do(chromedp.Navigate(url))
	return page
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	rig.Must(p.t, chromedp.Do(p.ctx, steps...))
}

func evaluate[T any](p tab, script string) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](script))
	rig.Must(p.t, err)
	return value
}

// see waits until one element that matches selector shows all the texts.
func (p tab) see(selector string, texts ...string) {
	p.t.Helper()
	need.Eventually(p.t, fmt.Sprintf("%s to show %q", selector, texts), func() bool {
		script := fmt.Sprintf("[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.innerText)", selector)
		for _, shown := range evaluate[[]string](p, script) {
			found := true
			for _, text := range texts {
				found = found && strings.Contains(shown, text)
			}
			if found {
				return true
			}
		}
		return false
	})
}

// subscribeAs keeps a client with a queue connected to master until the test ends.
func subscribeAs(t testing.TB, master *rig.Node, name string) {
	c := client.New(master.Address())
	c.Name = name
	var reader sync.WaitGroup
	t.Cleanup(reader.Wait)
	reader.Go(func() {
		for _, err := range c.Subscribe(client.Request{Queue: name}).Samples(t.Context()) {
			if err != nil && t.Context().Err() == nil {
				t.Errorf("client %s: %v", name, err)
			}
		}
	})
}

func TestStatusPage(t *testing.T) {
	t.Parallel()
	const (
		clientName = `<img src=x onerror=alert(1)>`
		slaveName  = "forecast-desk"
		key        = `<img src=x onerror=alert(2)>`
		body       = `</pre><script>alert(3)</script><img src=x>`
	)
	master := rig.Master(t, "node_name=dish", "health_silence_secs=0")
	link := rig.NewProxy(t, master.Address())
	slave := rig.Slave(t, link.Address(), append(rig.Eager, "node_name="+slaveName)...)
	page := openTab(t, "http://"+master.HTTP()+"/")
	page.see("#summary", "waiting for the first product")
	page.see("#clients tr", slaveName, "connected")
	// nbspslave would not take such a name, but any program can send one.
	subscribeAs(t, master, clientName)
	page.see("#clients tr", clientName, "connected")

	master.Drop("a", []byte("FXUS61 KBOX 011200\r\r\nAFDBOX\r\r\nSnow ends by noon.\r\r\n"))
	master.Drop("b", []byte("WFUS54 KOUN 011201\r\r\nTOROUN\r\r\nTake cover now.\r\r\n"))
	master.Insert([]byte(body), "--key", key)
	page.see("#products tbody", "kbox_fxus61-afdbox", "koun_wfus54-toroun", key)
	page.see("#summary", "All is well")

	link.Refuse()
	page.see("#clients tr", slaveName, "waiting", "left")
	page.see("#problems li", slaveName+" at 127.0.0.1 is away", "Check that the client runs")
	link.Restore()
	page.see("#clients tr", slaveName, "connected")
	page.see("#summary", "All is well")
	slave.WaitSeq(3)

	find := func(search, name string) {
		t.Helper()
		evaluate[bool](page, `document.querySelector("#search").select(), true`)
		page.do(chromedp.SendKeys("#search", search))
		page.see("#products tbody tr:only-child", name)
		page.do(chromedp.Click("#products tbody button"))
	}
	find("KBOX afd", "kbox_fxus61-afdbox")
	page.see("#viewer", "kbox_fxus61-afdbox", "AFDBOX\nSnow ends by noon.")
	page.do(chromedp.Click("#viewer button"))
	find("awips=^tor", "koun_wfus54-toroun")
	page.see("#viewer", "Take cover now.")
	page.do(chromedp.Click("#viewer button"))
	find("onerror img", key)
	page.see("#viewer", key, body)
	if count := evaluate[int](page, `document.querySelectorAll("body script, body img:not(header > img)").length`); count > 0 {
		t.Errorf("%d elements were made from a product's or a client's text", count)
	}
	page.do(chromedp.Click("#viewer button"), chromedp.EmulateViewport(360, 740))
	if width := evaluate[int](page, "document.documentElement.scrollWidth"); width > 360 {
		t.Errorf("on a phone of 360 pixels the page is %d wide", width)
	}

	master.Stop()
	page.see("#summary", "does not answer")
	master.Start()
	page.see("#clients tr", slaveName, "connected")
}
