# Finds the cards, and sees what runs on them.

# Device Manager's problem codes.
$ProblemNeedsRestart = 14
$ProblemDisabled = 22
$ProblemNoDriver = 28

# A start takes seconds, but one firmware command may take a minute.
$StartSeconds = 120

function Get-DeviceId($Device) {
    $Device.InstanceId -replace '(&DEV_\w{4}).*', '$1'
}

function Test-Supported($Device) {
    $Device.InstanceId -like 'PCI\*' -and
        (Select-String -LiteralPath $Inf -SimpleMatch (Get-DeviceId $Device) -Quiet)
}

function Get-Card {
    Get-Device | Where-Object { Test-Supported $_ }
}

# The instance IDs of a device and of everything below it.
function Get-DeviceTree([string] $InstanceId) {
    $InstanceId
    foreach ($child in @(Get-DeviceChild $InstanceId)) { Get-DeviceTree $child }
}

function Format-Device($Devices) {
    ($Devices | ForEach-Object { "`n  $($_.Name) ($($_.InstanceId))" }) -join ''
}

# Lists each card with its network adapters, and returns those of them that are connected.
function Show-Card($Cards) {
    $network = @(Get-NetworkAdapter)
    foreach ($card in $Cards) {
        Write-Host "  $($card.Name) ($($card.InstanceId))"
        $family = @(Get-DeviceTree $card.InstanceId)
        foreach ($adapter in $network | Where-Object InstanceId -in $family) {
            $state = 'not connected'
            if ($adapter.Connected) { $state = 'CONNECTED'; $adapter }
            Write-Host "    Its network adapter '$($adapter.Name)' goes away: $state."
        }
    }
}

# Each card as it is now. Image is set if this project's driver offers its interface on the card.
function Get-CardState($Cards) {
    $devices = @(Get-Device)
    $served = @(Get-DriverStatus $Mlx4Ctl)
    foreach ($card in $Cards) {
        # An interface's path holds its device's instance ID, with # in place of \.
        $path = '*' + [WildcardPattern]::Escape($card.InstanceId.Replace('\', '#')) + '#*'
        $device = @($devices | Where-Object InstanceId -eq $card.InstanceId)
        [pscustomobject] @{
            InstanceId = $card.InstanceId
            Name       = $card.Name
            Present    = [bool] $device
            Problem    = [int] ($device | ForEach-Object Problem)
            Image      = [string] ($served | Where-Object path -like $path | ForEach-Object image)
        }
    }
}

function Wait-Until([scriptblock] $Condition) {
    $deadline = (Get-Clock).AddSeconds($StartSeconds)
    while (-not (& $Condition)) {
        if ((Get-Clock) -gt $deadline) { return $false }
        Wait-Moment
    }
    $true
}

# Sees that the cards run again after a package was removed, and returns those that do not.
function Restore-Card($Cards, [switch] $WithoutOurDriver) {
    $stuck = {
        Get-CardState $Cards | Where-Object {
            -not $_.Present -or ($WithoutOurDriver -and $_.Image) -or
                $_.Problem -notin 0, $ProblemDisabled, $ProblemNoDriver
        }
    }
    # Windows moved them to the next driver at once, before its service had been put back.
    foreach ($card in @(& $stuck)) { $null = Invoke-PnpUtil /restart-device $card.InstanceId }
    $null = Wait-Until { -not (& $stuck) }
    & $stuck
}
