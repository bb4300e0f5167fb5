<#
.SYNOPSIS
Removes the mlx4_bus tracing driver and its IPoIB miniport, and gives the cards back to their earlier driver.

.DESCRIPTION
Undoes every run of install.ps1, the latest first, and then removes the packages and certificates
that were added by hand. StatFlags and the other values under the service's Parameters key are left.

Exits with 0 once the earlier driver has started on every card, with 3010 if Windows must restart
first, and with 1 otherwise. -WhatIf only lists, and -Confirm asks before the first change.
#>
[CmdletBinding(SupportsShouldProcess)]
param()

. "$PSScriptRoot/setup/common.ps1"

# Each build has a certificate of its own, all with this name.
function Get-OurCertificate {
    foreach ($store in $CertificateStores) {
        Get-Certificate $store | Where-Object Subject -eq 'CN=mlx4_bus test certificate' |
            ForEach-Object { @{ Store = $store; Thumbprint = $_.Thumbprint } }
    }
}

Invoke-Main {
    Assert-Elevated
    $journal = @(Read-Journal)
    $packages = @(Get-OurPackage)
    $certificates = @(Get-OurCertificate)
    if (-not ($journal -or $packages -or $certificates)) {
        Write-Host 'The driver is not installed.'
        return
    }
    $cards = @(Get-Card | Where-Object { (Get-DeviceInf $_.InstanceId) -in $packages })
    if ($cards) {
        Write-Host 'These cards go back to their earlier driver:'
        $null = Show-Card $cards
    }
    Request-Approval 'Remove the mlx4_bus tracing driver and its certificates' 'this machine'

    $restart = $false
    # The miniport goes first, while its devices are there to be uninstalled.
    foreach ($package in @(Get-IpoibPackage)) {
        if (Remove-Package $package) { $restart = $true }
    }
    while ($journal) {
        if (Undo-Change $journal[-1]) { $restart = $true }
        $journal = @($journal | Select-Object -SkipLast 1)
        Write-Journal $journal
    }
    foreach ($package in @(Get-OurPackage)) {
        if (Remove-Package $package) { $restart = $true }
    }
    Restore-InBoxService
    foreach ($certificate in @(Get-OurCertificate)) {
        Remove-Certificate $certificate.Store $certificate.Thumbprint
    }
    if ($restart) { Exit-ForRestart }

    $stuck = @(Restore-Card $cards -WithoutOurDriver)
    if ($stuck) {
        Write-Host "The packages are gone, but the earlier driver has not started on:$(Format-Device $stuck)"
        Exit-ForRestart
    }
    $bare = @(Get-CardState $cards | Where-Object Problem -eq $ProblemNoDriver)
    if ($bare) { Write-Host "Windows has no other driver for:$(Format-Device $bare)" }
    Write-Host 'Removed.'
}
