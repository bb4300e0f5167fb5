# What install.ps1 and uninstall.ps1 share: the journal of changes, and the way to undo one.

Set-StrictMode -Version 3
$ErrorActionPreference = 'Stop'
. "$PSScriptRoot/windows.ps1"

# Exit statuses of pnputil.
$NoDeviceUpdated = 259
$RestartRequired = 3010

$ServiceKey = 'SYSTEM\CurrentControlSet\Services\mlx4_bus'
# Only administrators can write here, which matters because the journal holds a driver's path.
$JournalKey = 'SOFTWARE\mlx4_bus'
$JournalVersion = 1

function Invoke-Main([scriptblock] $Body) {
    try { & $Body } catch {
        [Console]::Error.WriteLine("error: $($_.Exception.Message)")
        exit 1
    }
    exit 0
}

function Assert-Elevated {
    if (-not (Test-Elevated)) { throw "Run this from a PowerShell started with 'Run as administrator'." }
}

# The name under which Windows has published this very INF, such as oem7.inf, if it has.
function Find-Package([string] $Inf) {
    $hash = (Get-FileHash -LiteralPath $Inf).Hash
    Get-PublishedInf |
        Where-Object { (Get-FileHash -LiteralPath $_.FullName).Hash -eq $hash } |
        Select-Object -First 1 -ExpandProperty Name
}

# The record of one installation. It starts with the service's values that the INF overwrites.
function New-Change {
    param(
        $Package = $null,
        $Service = @(Get-RegistryValue $ServiceKey |
                Where-Object Name -in 'ImagePath', 'DisplayName', 'Start', 'ErrorControl', 'Group')
    )
    @{ Package = $Package; Service = $Service; Certificates = @(); Policies = @() }
}

function Read-Journal {
    $saved = Get-RegistryValue $JournalKey | Where-Object Name -eq 'Journal'
    if (-not $saved) { return }
    $journal = ConvertFrom-Json $saved.Data
    if ($journal.Version -ne $JournalVersion) {
        throw "Another release installed the driver (journal version $($journal.Version)). Use its uninstall.ps1."
    }
    $journal.Changes
}

function Write-Journal([object[]] $Changes) {
    if (-not $Changes) { return Remove-RegistryKey $JournalKey }
    $json = ConvertTo-Json @{ Version = $JournalVersion; Changes = $Changes } -Depth 9 -Compress
    Set-RegistryValue $JournalKey @{ Name = 'Journal'; Kind = 'String'; Data = $json }
}

# Reverses one installation, and says whether Windows must restart. It is safe to repeat.
function Undo-Change($Change) {
    foreach ($policy in $Change.Policies) {
        foreach ($value in $policy.Values) { Set-RegistryValue $policy.Key $value }
    }

    $status = 0
    # Windows reuses the names of deleted packages, so the name alone proves nothing.
    $ours = Get-PublishedInf | Where-Object Name -eq $Change.Package |
        Select-String -SimpleMatch 'The mlx4_bus project' -Quiet
    if ($ours) {
        $status = Invoke-PnpUtil /delete-driver $Change.Package /uninstall
        if ($status -notin 0, $RestartRequired) {
            throw "pnputil could not remove $($Change.Package): status $status."
        }
        # The in-box service exists before any device uses it, so Windows may not set it up again.
        if (Get-RegistryValue $ServiceKey) {
            foreach ($value in $Change.Service) { Set-RegistryValue $ServiceKey $value }
        }
        $null = Invoke-PnpUtil /scan-devices
    }

    foreach ($certificate in $Change.Certificates) {
        if (Test-Certificate $certificate.Store $certificate.Thumbprint) {
            Remove-Certificate $certificate.Store $certificate.Thumbprint
        }
    }
    $status -eq $RestartRequired
}
