package interop

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/steady/steady/internal/testing/daemon"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestTinyproxyWithAPassword(t *testing.T) {
	program, config := need(t, "tinyproxy", "on Debian, run: apt-get install tinyproxy-bin"), t.TempDir()+"/tinyproxy.conf"
	at, err := daemon.FreeAddresses(1)
	WantIs(t, err, nil)
	host, port, _ := net.SplitHostPort(at[0])
	WantIs(t, os.WriteFile(config, fmt.Appendf(nil, "Listen %s\nPort %s\nTimeout 60\nMaxClients 50\nBasicAuth user secret\n", host, port), 0o600), nil)
	startDaemon(t, at[0], program, "-d", "-c", config)

	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Proxy-Authorization"), strings.Contains(r.Header.Get("Via"), "tinyproxy"))
		})
		through := func(password string) *http.Client {
			transport, client := newClient(t)
			transport.Pool.Base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: at[0], User: url.UserPassword("user", password)})
			return client
		}
		client := through("secret")
		for range 3 {
			Want(t, 200, fmt.Sprint(proto == Plain))(client.Get(server.URL))
		}
		if resp, err := through("wrong-password").Get(server.URL); proto == Plain {
			Equal(t, "status", Open(t)(resp, err).StatusCode/100, 4)
		} else {
			WantError(t, err, "refused CONNECT: 40")
			Equal(t, "the error shows the password", strings.Contains(err.Error(), "wrong-password"), false)
		}
		Equal(t, "requests", server.Requests(), 3)
	})
}
