%global __os_install_post %{nil}
%global _build_id_links none
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: kafka-enforcer
Version: %{version}
Release: 1
Summary: Reservations, weights and limits for Kafka traffic
License: MIT OR Apache-2.0

%description
Gives each topic, consumer group, user or client its share of a broker's
link, enforced in the Linux kernel with no change to brokers or clients.

%install
cp -a %{staged}/. %{buildroot}
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

%post
# It is never started or enabled here. One that runs is upgraded in place.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart kafka-enforcer.service || true
fi

%preun
if [ "$1" = 0 ]; then
    if [ -d /run/systemd/system ]; then
        systemctl disable --now kafka-enforcer.service
    fi
    # A daemon that has crashed leaves the kernel enforcing.
    kafka-enforcer detach 2>/dev/null || true
fi

%files
%dir /etc/kafka-enforcer
/usr/bin/kafka-enforcer
/usr/lib/systemd/system/kafka-enforcer.service
/usr/share/kafka-enforcer
/usr/share/bash-completion/completions/kafka-enforcer
/usr/share/fish/vendor_completions.d/kafka-enforcer.fish
/usr/share/zsh/site-functions/_kafka-enforcer
%doc /usr/share/doc/kafka-enforcer
%doc /usr/share/man/man1/kafka-enforcer*.1
