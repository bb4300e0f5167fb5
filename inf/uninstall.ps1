<#
.SYNOPSIS
Removes the mlx4_bus tracing driver, and puts back what install.ps1 changed.

.DESCRIPTION
Undoes every run of install.ps1, the latest first. Also removes this package if it was added with
pnputil alone. StatFlags and the other values under the service's Parameters key are left.

Exits with 0 on success, 3010 if Windows must restart first, and 1 on failure.
#>
[CmdletBinding()]
param()

. "$PSScriptRoot/setup/common.ps1"

Invoke-Main {
    Assert-Elevated
    $journal = @(Read-Journal)
    $package = Find-Package (Join-Path $PSScriptRoot 'mlx4_bus.inf')
    if ($package -and $package -notin @($journal | ForEach-Object { $_.Package })) {
        $journal += New-Change -Package $package -Service @()
    }
    if (-not $journal) {
        Write-Host 'The driver is not installed.'
        return
    }

    $restart = $false
    while ($journal) {
        if (Undo-Change $journal[-1]) { $restart = $true }
        $journal = @($journal | Select-Object -SkipLast 1)
        Write-Journal $journal
    }
    if ($restart) {
        Write-Host 'Removed. Restart Windows to finish.'
        exit $RestartRequired
    }
    Write-Host 'Removed.'
}
