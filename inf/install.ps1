<#
.SYNOPSIS
Installs the mlx4_bus tracing driver on the ConnectX adapters of this machine.

.DESCRIPTION
The driver takes the place of Windows' own service named mlx4_bus, so the adapters carry no data
traffic until uninstall.ps1 has been run. If a step fails, the steps before it are undone.

Exits with 0 on success, 3010 if Windows must restart first, and 1 on failure.

.PARAMETER Force
Install although a device that this driver does not support uses the mlx4_bus service. That device
will not start again until the driver is removed.

.PARAMETER OverrideRanking
Use this driver even where Windows ranks another one higher.
#>
[CmdletBinding()]
param([switch] $Force, [switch] $OverrideRanking)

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

function Get-SupportedId([string] $Inf) {
    $pattern = 'PCI\\VEN_\w{4}&DEV_\w{4}'
    [regex]::Matches((Get-Content -LiteralPath $Inf -Raw), $pattern) | ForEach-Object Value
}

function Get-DeviceId($Device) {
    $Device.InstanceId -replace '(&DEV_\w{4}).*', '$1'
}

function Format-Device($Devices) {
    ($Devices | ForEach-Object { "`n  $($_.Name) ($($_.InstanceId))" }) -join ''
}

# Each step notes what it is about to change in $Change, from which Undo-Change reverses it.
function Install-Driver([string] $Inf, [string] $Certificate, $Adapters, $Change) {
    $thumbprint = (Get-FileHash -LiteralPath $Certificate -Algorithm SHA1).Hash
    foreach ($store in 'Root', 'TrustedPublisher') {
        if (Test-Certificate $store $thumbprint) { continue }
        Write-Host "Adding the package's test certificate to the machine's $store store."
        $Change.Certificates += @{ Store = $store; Thumbprint = $thumbprint }
        Add-Certificate $store $Certificate
    }

    foreach ($adapter in $Adapters) {
        $key = "SYSTEM\CurrentControlSet\Enum\$($adapter.InstanceId)\Device Parameters" +
            '\Interrupt Management\Affinity Policy'
        $values = @(Get-RegistryValue $key)
        if (-not $values) { continue }
        Write-Host "Clearing an interrupt affinity policy, which would override ProcessorAffinity."
        $Change.Policies += @{ Key = $key; Values = $values }
        Remove-RegistryKey $key
    }

    $known = Find-Package $Inf
    $status = Invoke-PnpUtil /add-driver $Inf /install
    $package = Find-Package $Inf
    if (-not $known) { $Change.Package = $package }
    if (-not $package -or $status -notin 0, $NoDeviceUpdated, $RestartRequired) {
        throw "pnputil failed with status $status. Windows logs the cause in INF\setupapi.dev.log."
    }

    $losers = { $Adapters | Where-Object { (Get-DeviceInf $_.InstanceId) -ne $package } }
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

Invoke-Main {
    Assert-Machine
    $inf = Join-Path $PSScriptRoot 'mlx4_bus.inf'
    $certificates = @(Get-ChildItem -LiteralPath $PSScriptRoot | Where-Object Extension -eq '.cer')
    if (-not (Test-Path -LiteralPath $inf) -or $certificates.Count -ne 1) {
        throw "$PSScriptRoot is not a built package: it needs mlx4_bus.inf and one .cer file."
    }

    $supported = Get-SupportedId $inf
    $devices = @(Get-Device)
    $adapters = @($devices | Where-Object { (Get-DeviceId $_) -in $supported })
    if (-not $adapters) {
        throw 'This machine has no ConnectX, ConnectX-2 or ConnectX-3 adapter with InfiniBand.'
    }
    $others = @($devices | Where-Object { $_.Service -eq 'mlx4_bus' -and $_ -notin $adapters })
    if ($others -and -not $Force) {
        throw ("Other devices use the mlx4_bus service:$(Format-Device $others)`n" +
            'They would stop working. Run again with -Force to accept that.')
    }

    Write-Host ("This driver takes the place of Windows' own mlx4_bus service, and carries no " +
        "data traffic. uninstall.ps1 undoes that. Adapters:$(Format-Device $adapters)")
    $journal = @(Read-Journal)
    $change = New-Change
    try {
        $restart = Install-Driver $inf $certificates[0].FullName $adapters $change
        Write-Journal ($journal + $change)
    } catch {
        $cause = $_.Exception.Message
        try { $null = Undo-Change $change } catch {
            Write-Journal ($journal + $change)
            throw "$cause`nRolling back failed too; try uninstall.ps1. $($_.Exception.Message)"
        }
        throw "$cause`nThe changes have been rolled back."
    }

    if ($restart) {
        Write-Host 'Installed. Restart Windows to start the driver.'
        exit $RestartRequired
    }
    # The driver stays, since its messages are what the user needs next.
    $failed = @(Get-Device | Where-Object { $_.Problem -and (Get-DeviceId $_) -in $supported })
    if ($failed) {
        throw ("Installed, but not started on:$(Format-Device $failed)`n" +
            "See the System event log and 'mlx4ctl doctor', or run uninstall.ps1.")
    }
    Write-Host "Installed. 'mlx4ctl status' shows the adapters."
}
