# SPDX-License-Identifier: GPL-2.0
#
# "make rpm" fills in the version. With the macro kernel_release, which needs kdir and takes
# make_options, there is also a kmod package for that kernel.

%global debug_package %{nil}
%global _build_id_links none
# Stripping would take a signature off the module, and cargo strips the tool.
%global __strip /bin/true
%global _binary_payload w9.gzdio

Name:           ko2iblnd
Version:        @VERSION@
Release:        1
Summary:        LNet driver for InfiniBand, RoCE and iWARP, in Rust
Group:          System Environment/Kernel
License:        GPL-2.0-only
Packager:       ko2iblnd developers <ko2iblnd@example.org>
Source:         ko2iblnd-%{version}.tar.gz
BuildRequires:  cargo
BuildRequires:  make

%description
ko2iblnd carries the traffic of Lustre's network layer over RDMA.

%package dkms
Summary:        LNet driver for InfiniBand, RoCE and iWARP, in Rust (DKMS)
Group:          System Environment/Kernel
BuildArch:      noarch
Requires:       clang-devel
Requires:       dkms
Requires:       gcc
Requires:       make
Requires:       rust >= 1.85
Requires:       rust-src
Requires:       rustfmt
Requires(post): dkms
Requires(preun): dkms
# Where the distribution has none, "cargo install bindgen-cli" serves.
Recommends:     bindgen-cli >= 0.71
Recommends:     o2ibctl

%description dkms
ko2iblnd carries the traffic of Lustre's network layer over RDMA. Without
Lustre it is a standalone node that pings, answers and measures a fabric.

DKMS builds it for each kernel, which needs no Rust support of its own.

%package -n o2ibctl
Summary:        Test, watch and debug the ko2iblnd driver
Group:          System Environment/Kernel

%description -n o2ibctl
o2ibctl pings and measures peers, shows statistics, finds the cause of common
faults, and writes metrics for Prometheus.

%if %{defined kernel_release}
# The release is in the name, so that each installed kernel can have its own.
%global kmod kmod-ko2iblnd-%{kernel_release}

%package -n %{kmod}
Summary:        LNet driver for InfiniBand, RoCE and iWARP, in Rust
Group:          System Environment/Kernel
Provides:       kmod-ko2iblnd = %{version}-%{release}
Requires:       kernel-uname-r = %{lua:print((rpm.expand("%{kernel_release}"):gsub("(%-.-)%-", "%1_")))}
Requires(post): kmod
Requires(postun): kmod
Conflicts:      ko2iblnd-dkms
Recommends:     o2ibctl

%description -n %{kmod}
ko2iblnd carries the traffic of Lustre's network layer over RDMA. This is the
module for Linux %{kernel_release}, for nodes with no compiler.
%endif

%prep
%setup -q

%build
# The tool is static, so that the build host's C library may be newer than a node's.
RUSTFLAGS='-Ctarget-feature=+crt-static -Cstrip=symbols' \
	make tools CARGO_TARGET_DIR=%{cargo_dir} CARGO_BUILD_TARGET=%{_target_cpu}-unknown-linux-gnu
%if %{defined kernel_release}
env -u CFLAGS -u LDFLAGS make %{?_smp_mflags} modules KDIR=%{kdir} %{?make_options}
%endif

%install
make tools_install DESTDIR=%{buildroot} PREFIX=/usr CARGO_TARGET_DIR=%{cargo_dir} \
	CARGO_BUILD_TARGET=%{_target_cpu}-unknown-linux-gnu
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions
scripts/install-dkms %{buildroot} %{version}
%if %{defined kernel_release}
make modules_install KDIR=%{kdir} DESTDIR=%{buildroot} INSTALL_MOD_STRIP=1 %{?make_options}
(cd %{buildroot} && find etc -path 'etc/depmod.d/*' -printf '%%%%config /%%p\n') >kmod.files
echo /lib/modules/%{kernel_release}/ko2iblnd-rust >>kmod.files
%endif

# "make test" boots virtual machines.
%check
%{buildroot}/usr/sbin/o2ibctl --version

# This runs after an older package has been removed, even if that had the same version.
%posttrans dkms
dkms remove ko2iblnd/%{version} --all >/dev/null 2>&1
dkms add ko2iblnd/%{version}
for build in /lib/modules/*/build; do
	[ -e "$build" ] || continue
	release=${build%%/build}
	dkms install ko2iblnd/%{version} -k "${release##*/}"
done
:

%preun dkms
dkms remove ko2iblnd/%{version} --all || :

%files dkms
%license COPYING
%doc Documentation/*
%config(noreplace) /etc/default/ko2iblnd-dkms
/usr/src/ko2iblnd-%{version}

%files -n o2ibctl
%license COPYING
/usr/sbin/o2ibctl
/usr/lib/systemd/system/o2ibctl*
/usr/share/o2ibctl
/usr/share/bash-completion/completions/o2ibctl
/usr/share/fish/vendor_completions.d/o2ibctl.fish
/usr/share/zsh/site-functions/_o2ibctl
%doc /usr/share/man/man8/o2ibctl.8*

%if %{defined kernel_release}
%post -n %{kmod}
depmod %{kernel_release} || :

%postun -n %{kmod}
[ ! -e /lib/modules/%{kernel_release}/modules.order ] || depmod %{kernel_release} || :

%files -n %{kmod} -f kmod.files
%license COPYING
%endif

%changelog
* @DATE@ ko2iblnd developers <ko2iblnd@example.org> - @VERSION@-1
- Built by "make rpm".
