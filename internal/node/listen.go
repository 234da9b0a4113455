package node

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/node/access"
)

// resolve refuses an address before anything listens on it.
func (p *Process) resolve(flag, address string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; write it as host:port", flag, err)
	}
	if !resolved.IP.IsLoopback() && !p.guard.Authenticates() && !p.settings.Insecure {
		return nil, fmt.Errorf("%s %q is open to other hosts; give the --tls flags with --identities or --mutual-tls, "+
			"or add --insecure to let in anyone who can reach it", flag, address)
	}
	return resolved, nil
}

func (p *Process) bind(flag string, address *net.TCPAddr) (net.Listener, error) {
	socket, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	listener := &boundedListener{socket, make(chan struct{}, p.descriptors.connections[flag])}
	p.bound[flag], p.closers = listener, append(p.closers, listener)
	return listener, nil
}

func (p *Process) listen(bookies int) (err error) {
	if err := p.fitDescriptors(bookies); err != nil {
		return err
	}
	p.bound = map[string]*boundedListener{}
	if p.guard, err = access.NewGuard(p.settings.Access); err != nil {
		return err
	}
	p.guard.Refused = p.metrics.Refused
	if p.listener, p.Address, err = p.advertised("--listen", p.settings.Listen, "--advertise", p.settings.Advertise); err != nil {
		return err
	}
	if p.guard.Own.TLS != nil {
		p.metrics.Gauge("certificate_expiry_timestamp_seconds", "When this server's certificate expires.", func() float64 {
			return float64(p.guard.Certificate().NotAfter.Unix())
		})
	}
	if p.Halted == nil {
		if err := p.listenKafka(); err != nil {
			return err
		}
	}
	return p.listenHTTP()
}

// advertised binds a listener whose address is passed on to others, and returns that address.
func (p *Process) advertised(listenFlag, listen, advertiseFlag, advertise string) (net.Listener, string, error) {
	address, err := p.resolve(listenFlag, listen)
	if err != nil {
		return nil, "", err
	}
	host, _, _ := net.SplitHostPort(listen) // it has just been resolved
	if advertise != "" {
		var port string
		host, port, err = net.SplitHostPort(advertise)
		if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || host == "" || badPort != nil {
			return nil, "", fmt.Errorf("%s %q is not of the form host:port", advertiseFlag, advertise)
		}
	} else if address.IP == nil || address.IP.IsUnspecified() {
		return nil, "", fmt.Errorf("%s %s does not tell others how to reach this server; add %s HOST:PORT", listenFlag, listen, advertiseFlag)
	}
	if known, _, _ := net.SplitHostPort(p.Address); host != known {
		if err := p.guard.ServeAs(host); err != nil {
			return nil, "", err
		}
	}
	listener, err := p.bind(listenFlag, address)
	if err == nil && advertise == "" {
		advertise = net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return listener, advertise, err
}

func (p *Process) listenHTTP() error {
	switch off := p.settings.HTTP == ""; {
	case off && p.settings.Pprof:
		return errors.New("--pprof needs --http")
	case off && len(p.settings.HTTPHosts) > 0:
		return errors.New("--http-hosts needs --http")
	case off:
		return nil
	}
	address, err := p.resolve("--http", p.settings.HTTP)
	if err != nil {
		return err
	}
	if p.httpListener, err = p.bind("--http", address); err != nil {
		return err
	}
	p.HTTP, p.httpListener = "http://"+p.httpListener.Addr().String(), p.securedForHTTP(p.httpListener)
	if p.guard.Own.TLS != nil {
		p.HTTP = "https://" + p.httpListener.Addr().String()
	}
	return nil
}

func (p *Process) securedForHTTP(listener net.Listener) net.Listener {
	if config := p.guard.ServerTLS("http/1.1"); config != nil {
		return tls.NewListener(listener, config)
	}
	return listener
}

// expectingOnly is for the bookies of one process, which share the certificate of its address.
func expectingOnly(own auth.Credentials, address string) auth.Credentials {
	if own.TLS == nil {
		return own
	}
	return auth.Credentials{TLS: func() *tls.Config {
		config := own.TLS().Clone()
		config.ServerName, _, _ = net.SplitHostPort(address)
		return config
	}}
}
