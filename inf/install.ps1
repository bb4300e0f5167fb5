<#
.SYNOPSIS
Installs the mlx4_bus tracing driver on the ConnectX adapters of this machine.

.DESCRIPTION
The driver takes the place of Windows' own service named mlx4_bus, so the cards' network adapters
go away until uninstall.ps1 has been run. The script lists them first, and refuses if one is
connected. If a step fails, the steps before it are undone.

Exits with 0 once this package's driver runs on every card, with 3010 if Windows must restart
first, and with 1 otherwise. -WhatIf only lists, and -Confirm asks before the first change.

.PARAMETER Ipoib
Also install the miniport that gives each InfiniBand port a network adapter for IP over InfiniBand.
One that is installed already is upgraded without this.

.PARAMETER DisconnectNetwork
Install although one of the cards' network adapters is connected.

.PARAMETER Force
Install although a device that this driver does not support uses the mlx4_bus service. That device
will not start again until the driver is removed.

.PARAMETER OverrideRanking
Use this driver even where Windows ranks another one higher.
#>
[CmdletBinding(SupportsShouldProcess)]
param([switch] $Ipoib, [switch] $DisconnectNetwork, [switch] $Force, [switch] $OverrideRanking)

. "$PSScriptRoot/setup/common.ps1"

function Assert-Machine {
    Assert-Elevated
    $build = Get-WindowsBuild
    if ($build -lt 19041) {
        throw "This is Windows build $build. The driver needs 19041 (Windows 10 2004) or later."
    }
    if ((Get-BootOptions) -notmatch '\bTESTSIGNING\b') {
        throw ('Test signing is off, so Windows would not load the driver. Turn Secure Boot off, ' +
            "run 'bcdedit /set testsigning on', and restart.")
    }
}

function Get-PackageCertificate {
    $files = @(Get-ChildItem -LiteralPath $PSScriptRoot | Where-Object Extension -eq '.cer')
    $missing = $Inf, $Image, $Mlx4Ctl | Where-Object { -not (Test-Path -LiteralPath $_) }
    if ($missing -or $files.Count -ne 1) {
        throw ("$PSScriptRoot is not a built package: it needs mlx4_bus.inf, mlx4_bus.sys, " +
            'mlx4ctl.exe and one .cer file.')
    }
    $certificate = [Security.Cryptography.X509Certificates.X509Certificate2]::new($files[0].FullName)
    $now = Get-Clock
    if ($now -lt $certificate.NotBefore -or $now -gt $certificate.NotAfter) {
        throw (("This machine's clock says {0:yyyy-MM-dd}, but the package's certificate is valid " +
                'from {1:yyyy-MM-dd} to {2:yyyy-MM-dd}. Set the clock, or build the package again.') -f
            $now, $certificate.NotBefore, $certificate.NotAfter)
    }
    @{ File = $files[0].FullName; Thumbprint = $certificate.Thumbprint }
}

# Lists what the installation would take away, and refuses what the user has not accepted.
function Assert-Cost($Cards) {
    Write-Host "This driver takes the place of Windows' own mlx4_bus service on:"
    $connected = @(Show-Card $Cards)
    if ($connected -and -not $DisconnectNetwork) {
        throw ("These network adapters are connected:$(Format-Device $connected)`n" +
            'Nothing was changed. Run again with -DisconnectNetwork to give them up.')
    }

    $others = @(Get-Device | Where-Object { $_.Service -eq 'mlx4_bus' -and -not (Test-Supported $_) })
    if ($others -and -not $Force) {
        throw ("Other devices use the mlx4_bus service:$(Format-Device $others)`n" +
            'They would stop working, with their networks. Run again with -Force to accept that.')
    }
}

# Each step notes what it is about to change in $Change, and calls $Save, so that uninstall.ps1 can
# reverse it even if this script dies with the network.
function Install-Driver($Certificate, $Cards, $Change, [scriptblock] $Save) {
    foreach ($store in $CertificateStores) {
        if (Get-Certificate $store | Where-Object Thumbprint -eq $Certificate.Thumbprint) { continue }
        Write-Host "Adding the package's test certificate to the machine's $store store."
        $Change.Certificates += @{ Store = $store; Thumbprint = $Certificate.Thumbprint }
        & $Save
        Add-Certificate $store $Certificate.File
    }

    foreach ($card in $Cards) {
        $key = "SYSTEM\CurrentControlSet\Enum\$($card.InstanceId)\Device Parameters" +
            '\Interrupt Management\Affinity Policy'
        $values = @(Get-RegistryValue $key)
        if (-not $values) { continue }
        Write-Host "Clearing an interrupt affinity policy, which would override ProcessorAffinity."
        $Change.Policies += @{ Key = $key; Values = $values }
        & $Save
        Remove-RegistryKey $key
    }

    & $Save
    $known = Find-Package $Inf
    $status = Invoke-PnpUtil /add-driver $Inf /install
    $package = Find-Package $Inf
    if (-not $known) { $Change.Package = $package }
    & $Save
    if (-not $package -or $status -notin 0, $NoDeviceUpdated, $RestartRequired) {
        throw "pnputil failed with status $status. Windows logs the cause in INF\setupapi.dev.log."
    }

    $losers = { $Cards | Where-Object { (Get-DeviceInf $_.InstanceId) -ne $package } }
    if ($OverrideRanking) {
        foreach ($id in & $losers | ForEach-Object { Get-DeviceId $_ } | Select-Object -Unique) {
            if (Set-DeviceDriver $id $Inf) { $status = $RestartRequired }
        }
    }
    if (& $losers) {
        throw ("Windows ranks another driver higher for:$(Format-Device (& $losers))`n" +
            'Run again with -OverrideRanking to use this one anyway.')
    }
    $status -eq $RestartRequired
}

# The link stamp and size from the image's header, which the running driver reports of itself.
function Get-ImageId {
    $bytes = [IO.File]::ReadAllBytes($Image)
    $header = [BitConverter]::ToInt32($bytes, 0x3c)
    '{0:X8}{1:x}' -f [BitConverter]::ToUInt32($bytes, $header + 8), [BitConverter]::ToUInt32($bytes, $header + 80)
}

# pnputil's status does not say whether a card started, nor whether the old image was unloaded.
function Confirm-Running($Cards) {
    $ours = Get-ImageId
    $null = Wait-Until {
        -not (Get-CardState $Cards | Where-Object { -not $_.Problem -and -not $_.Image })
    }
    $others = @(Get-CardState $Cards | Where-Object Image -ne $ours)
    $failed = @($others | Where-Object { -not $_.Present -or $_.Problem -notin 0, $ProblemNeedsRestart })
    if ($failed) {
        # The driver stays, since its messages are what the user needs next.
        throw ("The driver has not started on:$(Format-Device $failed)`n" +
            "See the System event log and 'mlx4ctl doctor', or run uninstall.ps1.")
    }
    if ($others) {
        Write-Host "This package's driver is not running yet on:$(Format-Device $others)"
        Exit-ForRestart
    }
}

Invoke-Main {
    $certificate = Get-PackageCertificate
    $cards = @(Get-Card)
    if (-not $cards) {
        throw 'This machine has no ConnectX, ConnectX-2 or ConnectX-3 adapter with InfiniBand.'
    }
    $withIpoib = $Ipoib -or (Get-IpoibPackage)
    if ($withIpoib -and -not (Test-Path -LiteralPath $IpoibInf)) { throw "$IpoibInf is missing." }
    # The list comes first, so that nobody turns Secure Boot off just to see it.
    Assert-Cost $cards
    if ($withIpoib) { Write-Host 'Each InfiniBand port gets a new network adapter, for IPoIB.' }
    Assert-Machine
    Request-Approval 'Install the mlx4_bus tracing driver' 'the cards above'

    $journal = @(Read-Journal)
    $change = New-Change
    try {
        $restart = Install-Driver $certificate $cards $change { Write-Journal ($journal + $change) }
    } catch {
        $cause = $_.Exception.Message
        try {
            $restart = Undo-Change $change
            Write-Journal $journal
            if ($change.Package -and -not $restart) { $restart = [bool] (Restore-Card $cards) }
        } catch {
            throw "$cause`nRolling back failed too; try uninstall.ps1. $($_.Exception.Message)"
        }
        if ($restart) { throw "$cause`nRestart Windows to finish rolling back." }
        throw "$cause`nThe changes have been rolled back."
    }

    # Before any restart, so that Windows has the miniport's package when the ports appear.
    $miniport = if ($withIpoib) { Install-Ipoib }
    if ($restart -or ($miniport -and $miniport.Restart)) { Exit-ForRestart }
    Confirm-Running $cards
    if ($miniport) { Confirm-Ipoib $miniport.Package }
    Write-Host "Installed. 'mlx4ctl status' shows the adapters, and uninstall.ps1 gives them back."
    if (-not $miniport) { Write-Host 'For IP over InfiniBand, run this again with -Ipoib.' }
}
