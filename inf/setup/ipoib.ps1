# The IPoIB miniport: a package of its own, for a child device that each InfiniBand port has.

$IpoibInf = Join-Path (Split-Path $PSScriptRoot) 'mlx4_ipoib.inf'

# The published names of the miniport's packages, whichever build they are of.
function Get-IpoibPackage {
    Get-PublishedInf | Where-Object Name -in @(Get-OurPackage) |
        Select-String -SimpleMatch 'mlx4_ipoib.sys' -List | ForEach-Object Filename
}

# Returns the published name, and whether Windows must restart. A refusal leaves the bus driver.
function Install-Ipoib {
    $known = Find-Package $IpoibInf
    # Nothing shows whether Windows has unloaded an earlier image, so only a restart is sure.
    $replaces = -not $known -and [bool] (Get-IpoibPackage)
    $status = Invoke-PnpUtil /add-driver $IpoibInf /install
    $package = Find-Package $IpoibInf
    if (-not $package -or $status -notin 0, $NoDeviceUpdated, $RestartRequired) {
        if ($package -and -not $known) { $null = Remove-Package $package }
        throw ("The bus driver is installed, but pnputil failed on IPoIB with status $status. " +
            'Windows logs the cause in INF\setupapi.dev.log.')
    }
    @{ Package = $package; Restart = $replaces -or $status -eq $RestartRequired }
}

# Waits until the package runs on every InfiniBand port.
function Confirm-Ipoib([string] $Package) {
    $ports = @(Get-DriverStatus $Mlx4Ctl | ForEach-Object ports | Where-Object link_layer -eq 'InfiniBand')
    if (-not $ports) { return Write-Host 'No port is InfiniBand, so IPoIB has no network adapter yet.' }
    $children = { Get-Device | Where-Object InstanceId -like 'MLX4_BUS\IPOIB\*' }
    $running = {
        & $children | Where-Object { -not $_.Problem -and (Get-DeviceInf $_.InstanceId) -eq $Package }
    }
    if (Wait-Until { @(& $running).Count -ge $ports.Count }) {
        return Write-Host "IPoIB runs on:$(Format-Device (& $running))"
    }
    if (& $children | Where-Object Problem -eq $ProblemNeedsRestart) { Exit-ForRestart }
    throw ("The bus driver is installed, but IPoIB has started on only $(@(& $running).Count) of " +
        "$($ports.Count) ports. See Device Manager and the System event log, or run uninstall.ps1.")
}
